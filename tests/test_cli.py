"""The tables of options in `cli` agree with the functions that they call."""

import dataclasses
import inspect
import pkgutil
import re
import shlex

import pytest
import typer.main

from scatterscope.cli.main import COMMANDS, application
from scatterscope.cli.stated import stated

every_command = pytest.mark.parametrize(
    "command", [each for panel in COMMANDS.values() for each in panel], ids=lambda each: each.name
)


def keywords(command):
    """The default of each keyword, from the imported function and its settings."""
    found = {}
    for name in reversed([command.function, *command.settings]):
        parameters = inspect.signature(pkgutil.resolve_name(f"scatterscope.{name}")).parameters
        found |= {key: p.default for key, p in parameters.items() if p.kind != p.VAR_KEYWORD}
    return found


@pytest.fixture(scope="module")
def parser():
    root = typer.main.get_command(application(with_help=True))

    def find(command):
        first, *second = command.name.split()
        return root.commands[first].commands[second[0]] if second else root.commands[first]

    return find


@every_command
def test_the_options_are_the_keywords_of_the_function(command):
    options = {option.name for option in command.options if not option.ignored}
    assert options - {"blind"} == keywords(command).keys() - {"camera", "protocol"}


@every_command
def test_the_help_describes_each_option_with_its_true_default(command, parser):
    defaults, helps = keywords(command), {p.name: p.help for p in parser(command).params}
    for option in command.options:
        text, value = helps[option.name], defaults.get(option.name)
        assert re.match(r"\w.{15}", text.partition("Default")[0]), option.name
        if type(value) in (int, float, str) and not option.default:
            shown = re.search(r"Default: (\S+)\.", text)[1]
            assert type(value)(shown) == value, option.name


@every_command
def test_the_example_in_the_help_parses(command, parser):
    given = parser(command).make_context(command.name, shlex.split(command.example)).params
    assert any(value is not None for value in given.values())


def test_stated_defaults_are_those_of_the_running_code():
    from scatterscope.simulate.target import TargetBench

    expected = dataclasses.asdict(TargetBench())
    del expected["camera"]
    assert stated(["simulate.target:TargetBench"]).defaults == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bound a.npy --at 1,x", "--at is '1,x', but must be numbers"),
        ("speckle a.npy --pixel-size 6.5um", "--pixel-size is '6.5um', but must be a number"),
        ("simulate diffuser --out a --train-at 1,2,3", "a displacement and a defocus"),
    ],
)
def test_a_malformed_value_is_refused_by_name(cli, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*arguments.split())
    assert (outcome.code, message in outcome.err) == (2, True)
