"""A program that was written against a release keeps working. `released_interface.txt` lists what it may use."""

import ast
import dataclasses
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import pytest

import tokenbundle
from tokenbundle.cli import main

pytestmark = pytest.mark.one_line
LINES = Path(__file__).with_name("released_interface.txt").read_text("utf-8").splitlines()


def listed(kind):
    found = [line.removeprefix(f"{kind} ") for line in LINES if line.startswith(f"{kind} ")]
    assert found
    return found


def test_each_command_takes_its_flags(capsys):
    for name, *flags in map(str.split, listed("command")):
        with pytest.raises(SystemExit, match="0"):
            main([name, "--help"])
        assert set(flags) - set(re.findall(r"--[\w-]+", capsys.readouterr().out)) == set(), name


def check_arguments(function, released):
    """Each argument keeps its name and its default, and each positional one its place. No new one is required."""
    arguments = ast.parse(f"def f({released}): pass").body[0].args
    now = {name: p for name, p in inspect.signature(function).parameters.items() if name != "self"}
    positional = [argument.arg for argument in arguments.args]
    assert [name for name, p in now.items() if p.kind is p.POSITIONAL_OR_KEYWORD][: len(positional)] == positional
    defaults = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
    defaults |= {
        argument.arg: value for argument, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    }
    for name, default in defaults.items():
        assert default is None or now[name].default == ast.literal_eval(default), name
    required = {name for name, p in now.items() if p.default is p.empty and p.kind.name[:3] != "VAR"}
    assert required <= {*positional, *defaults}


@pytest.mark.parametrize("line", listed("name"), ids=lambda line: line.partition("(")[0].partition(":")[2])
def test_each_name_takes_its_arguments(line):
    name, is_callable, arguments = line.partition("(")
    found = pkgutil.resolve_name(name)
    if is_callable:
        check_arguments(found, arguments.removesuffix(")"))


def test_each_report_has_its_fields():
    for path, *fields in map(str.split, listed("report")):
        command, *steps = path.split(".")
        kind = typing.get_type_hints(getattr(tokenbundle, command))["return"]
        for step in steps:
            kind = typing.get_type_hints(kind)[step]
            kind = next(filter(dataclasses.is_dataclass, (kind, *typing.get_args(kind))))
        assert set(fields) <= {field.name for field in dataclasses.fields(kind)}, path
