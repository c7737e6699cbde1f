"""Print pip constraints that hold each of users' dependencies at its lower bound.

Arguments such as torch==2.13.0 replace single ones.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for_users = re.findall(r"\w+", extras["all"][0])[1:]
required = [*project["dependencies"], *(item for extra in for_users for item in extras[extra])]
pins = dict(re.match(r"([\w-]+)(?:\[.*\])?>=([^,]+)", item).groups() for item in required)
pins |= dict(argument.split("==") for argument in sys.argv[1:])
print("\n".join(f"{name}=={version}" for name, version in pins.items()))
