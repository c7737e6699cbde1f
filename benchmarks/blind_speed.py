"""Wall time of `reconstruct blind` through the command line, start-up included.

python benchmarks/blind_speed.py
"""

import tempfile
from pathlib import Path

from blind_data import MEASURED
from common import print_table, run_command

CASES = {
    "one 1500×1500 frame": (1, [MEASURED / "single-shot/digits/speckle-2.png"]),
    "four 1500×1500 frames": (4, [MEASURED / "single-shot/digits/speckle-*.png"]),
    "one 512×512 frame, laser": (1, [MEASURED / "diffusers/diffuser3/251.png"]),
    "50 such frames": (50, [MEASURED / "diffusers/diffuser3", "--slice", "25:75"]),
}

rows = []
for name, (count, source) in CASES.items():
    with tempfile.TemporaryDirectory() as folder:
        _, seconds, gigabytes = run_command(
            "reconstruct", "blind", *source, "--out", Path(folder) / "o.npy"
        )
    rows.append({"frames": name, "seconds": seconds, "each": seconds / count, "gb": gigabytes})
print_table(rows)
