"""Deriving flags, types and help from the public functions."""

import shlex

import pytest

from acinus.cli import main
from acinus.cli.commands import COMMANDS
from acinus.cli.parser import parse_command_line, replace_parameters_with_flags

COMMAND_BY_NAME = {command.name: command for command in COMMANDS}
ANALYZE = "analyze a.svs --model m --out s"
TRAIN = "train data --out m"


@pytest.mark.parametrize(
    ("command_line", "parameter", "expected"),
    [
        ("analyze --model m a.svs b.svs --out s", "slides", ["a.svs", "b.svs"]),
        ("analyze none '[1]' --model m --out s", "slides", ["none", "[1]"]),
        (f"{ANALYZE} --mpp=0.5", "mpp", 0.5),
        (f"{ANALYZE} --workers 3", "workers", 3),
        (f"{ANALYZE} --keep-artefacts", "keep_artefacts", True),
        (f"{ANALYZE} --no-lesions", "lesions", []),
        (f"{ANALYZE} --no-outlines", "outlines", []),
        (f"{ANALYZE} --lesions a,b --lesions c", "lesions", ["a,b", "c"]),
        (f"{ANALYZE} --group a,b=c --group d=e", "groups", ["a,b=c", "d=e"]),
        (f"{TRAIN} --stain None", "stain", "none"),
        (f"{TRAIN} --from base", "start_from", "base"),
        (f"{TRAIN} --no-refit", "refit", False),
        (f"{TRAIN} --compare-mpp 0.5,1", "compare_mpp", [0.5, 1]),
        (f"{TRAIN} --encoder a,b --encoder c", "encoders", ["a", "b", "c"]),
        ("""richest s --class 'duct,"IPMN, low-grade"'""", "classes", ["duct", "IPMN, low-grade"]),
        ("explain m a.png --out b.png --class duct", "target", "duct"),
        ("explain m a.svs --out b.png --at 1,2 --at 3,4", "at", [[1, 2], [3, 4]]),
        ("report s --reference 1,5 --reference none", "reference", ["1,5", "none"]),
        ("markers ihc --out s --threshold global", "thresholds", ["global"]),
        ("markers ihc --out s --dab 0.1,0.2,0.3", "dab", [0.1, 0.2, 0.3]),
        ("signature predict a.json s --reviewed", "reviewed", True),
        ("view slides --no-browser", "browser", False),
    ],
)
def test_parse_command_line_converts_value(command_line, parameter, expected):
    _, arguments = parse_command_line(shlex.split(command_line))
    assert arguments[parameter] == expected


def test_parse_command_line_omits_defaults():
    command, arguments = parse_command_line(TRAIN.split())
    assert command.function_name == "train"
    assert arguments == {"data": "data", "out": "m"}


@pytest.mark.parametrize("command", COMMANDS, ids=COMMAND_BY_NAME)
def test_help_lists_every_parameter(command, capsys):
    assert main([*command.name.split(), "--help"]) == 0
    help_text = capsys.readouterr().out
    expected_flags = [command.get_flag(name) for name in command.parameters if name != "progress"]
    assert [flag for flag in expected_flags if flag not in help_text] == []


@pytest.mark.parametrize(
    ("command_name", "expected_flags"),
    [
        ("analyze", "--outlines, --group, --lesions"),
        ("explain", "--at"),
        ("markers", "--landmarks, --channel, --threshold"),
    ],
)
def test_help_lists_repeatable_flags(command_name, expected_flags, capsys):
    main([command_name, "--help"])
    help_text = " ".join(capsys.readouterr().out.split())
    assert f"Repeat an option to give several items: {expected_flags}." in help_text
    assert "empty list" not in help_text


@pytest.mark.parametrize(
    ("command_name", "message", "expected"),
    [
        ("analyze", "reduce `tile_px` or `workers`", "reduce --tile-px or --workers"),
        ("analyze", "pass `lesions=[]`", "pass --no-lesions"),
        ("train", "pass `overwrite=True` or `refit=False`", "pass --overwrite or --no-refit"),
        ("train", 'pass `recipe="patches"` without `start_from`', "pass --recipe patches without --from"),
        ("train", "`data` is empty", "DATA is empty"),
        ("richest", "`classes` is empty", "--class is empty"),
        ("signature fit", "`classes` is empty", "--classes is empty"),
        ("report", "analyse it with `sections=True`", "analyse it with --sections"),
        ("report", "`my_slide`.svs: not found", "`my_slide`.svs: not found"),
    ],
)
def test_replace_parameters_with_flags(command_name, message, expected):
    assert replace_parameters_with_flags(message, COMMAND_BY_NAME[command_name]) == expected
