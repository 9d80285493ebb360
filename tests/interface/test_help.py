"""What commands and functions tell a user about their flags and arguments."""

import re

import pytest
from commands import SMALL_DEMO

import toccf_cli
from toccf_cli.cli.main import toccf as group


def sections(text):
    """The flags under each heading of a command's help."""
    blocks = re.findall(r"^(\w.*):\n((?: .*\n)+)", text, re.MULTILINE)
    return {title: re.findall(r"^  (?:-\w, )?(-[-\w]+)", rows, re.M) for title, rows in blocks}


@pytest.mark.parametrize("name", [name for name in group.commands if name != "init"])
def test_help_lists_each_flag_once_and_starts_with_a_few(toccf, name):
    found = sections(toccf(name, "--help").stdout)
    options = [each for each in group.commands[name].params if each.param_type_name == "option"]
    flags = [max(option.opts, key=len) for option in options]
    assert sorted(flag for each in found.values() for flag in each) == sorted([*flags, "--help"])
    assert next(iter(found)) == "Main options"
    assert 0 < len(found["Main options"]) <= 8


def test_flags_are_grouped_by_subject(toccf):
    found = sections(toccf("run --help").stdout)
    assert found["Main options"][0] == "--from"
    assert "--k-core" in found["Splitting"]
    assert "--separator" in found["Reading the log"]
    assert "--trials" in found["Searching"]


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        ("evaluate", "metric", "did you mean 'metrics'?"),
        ("evaluate", "max_repeat", "did you mean 'max_repeats'?"),
        ("backtest", "fold", "did you mean 'folds'?"),
        ("report", "output", "did you mean 'out'?"),
        ("refresh", "colour", "choose from source, code, retune"),
        ("prepare", "work_dir", "did you mean 'workdir'?"),
        ("prepare", "kcore", "did you mean 'k_core'?"),
        ("recommend", "user", "did you mean 'users'?"),
    ],
)
@pytest.mark.parametrize("value", [3, None])
def test_an_unknown_argument_is_held_against_the_function_s_own(
    toccf, function, argument, words, value
):
    with pytest.raises(toccf_cli.UsageError, match=re.escape(f"{argument!r}; {words}")):
        getattr(toccf_cli, function)(**{argument: value})


def test_a_loaded_model_names_the_nearest_argument(toccf):
    toccf(SMALL_DEMO)
    with pytest.raises(toccf_cli.UsageError, match="did you mean 'explain'"):
        toccf_cli.load_model("pop").recommend(explian=True)
