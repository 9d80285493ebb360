"""The manual says what the code does."""

import re
import shlex

import pytest
from builders import interactions
from commands import ROOT

import toccf_cli
from toccf_cli.cli.main import toccf as group
from toccf_cli.config import schema as config
from toccf_cli.config.loading import load_config
from toccf_cli.data.options import DataOptions
from toccf_cli.models.base import Job
from toccf_cli.models.registry import MODELS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def last_cells(text):
    """Each table row's last cell, by the first word of its first."""
    rows = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("| ")]
    return [(row[0].split()[0].strip("`*"), row[-1]) for row in rows]


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


REFERENCE, CONFIG = (dict(last_cells(part)) for part in text_of("commands.md").split("## Config"))


@pytest.mark.parametrize("name", group.commands)
def test_each_command_is_listed_with_exactly_its_flags(name):
    cell = REFERENCE[name]
    listed = quoted(cell).union(*(quoted(REFERENCE[g]) for g in re.findall(r"\*(\w+)\*", cell)))
    options = [p for p in group.commands[name].params if p.param_type_name == "option"]
    assert listed | {"--config", "--workdir"} == {max(p.opts, key=len) for p in options}


@pytest.mark.parametrize(
    ("section", "schema"),
    [
        ("top", config.Config),
        ("models.NAME", config.ModelEntry),
        ("tune", config.TuneOptions),
        ("evaluate", config.EvaluateOptions),
        ("report", config.ReportOptions),
        ("backtest", config.BacktestOptions),
        ("sweep", config.SweepOptions),
        ("refresh", config.RefreshOptions),
        ("audience", config.AudienceOptions),
        ("rules", config.RuleOptions),
    ],
)
def test_each_config_section_is_listed_with_exactly_its_keys(section, schema):
    assert quoted(CONFIG[section]) == schema.model_fields.keys()


def test_the_data_keys_mirror_the_flags():
    keys = {field.alias or name for name, field in DataOptions.model_fields.items()}
    flags = {flag[2:].replace("-", "_") for flag in quoted(REFERENCE["data"])}
    assert keys == flags | {"name", "seed"}


def test_every_model_and_api_name_is_described():
    assert MODELS.keys() <= quoted(text_of("models.md"))
    assert all(f"`{name}" in text_of("python.md") for name in toccf_cli.__all__)


def test_every_example_command_parses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripts = [block for page in PAGES for block in blocks(page.read_text("utf-8"), "sh")]
    scripts += [command.help for command in group.commands.values()]
    lines = re.findall(r"^ *toccf (.*)", "\n".join(scripts).replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 50
    for line in lines:
        name, *words = shlex.split(re.split(r" (?:\||&&|>) ", line)[0], comments=True)
        if name not in ("--help", "--version") and "--help" not in words:
            group.commands[name].make_context(name, words)


def test_every_example_config_is_valid(tmp_path):
    examples = [block for page in PAGES for block in blocks(page.read_text("utf-8"), "yaml")]
    assert examples
    (tmp_path / "recent.py").write_text(blocks(text_of("own-model.md"), "python")[0])
    for example in examples:
        (tmp_path / "example.yaml").write_text(example, encoding="utf-8")
        assert load_config(tmp_path / "example.yaml").model_fields_set


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings}


def test_the_example_model_works():
    module = {}
    exec(blocks(text_of("architecture.md"), "python")[0], module)
    model, train = module["MODEL"], interactions([[0, 1], [0, 2]], days=[[0, 9], [3, 1]])
    scorer = next(model.fit([model.params()], Job(train))).scorer(0)
    assert scorer.bias.argsort().tolist() == [2, 0, 1]
