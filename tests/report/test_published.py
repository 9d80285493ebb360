"""A config's published figures, beside those of a run."""

from pathlib import Path

import pytest
from commands import ROOT, SMALL_DEMO

from toccf_cli.config.loading import load_config

CONFIG = """
models: {pop: {}}
evaluate:
  k: [10]
  metric: [hr, ndcg]
  published:
    - {model: R&D, source: "Lee, 2020", figures: {HR@10: 0.987}, differences: It samples items.}
    - {model: Elsewhere, source: Kim, dataset: other, figures: {hr@10: 0.5}}
    - {model: Deeper, source: Kim, figures: {hr@20: 0.5}}
"""


def test_published_rows_are_labelled_and_only_beside_what_they_measured(toccf):
    Path("paper.yaml").write_text(CONFIG)
    toccf(SMALL_DEMO)
    for layout in ("long", "wide"):
        table = toccf(f"evaluate -c paper.yaml --layout {layout}").stdout
        row = next(line for line in table.splitlines() if "(published)" in line)
        assert row.split() == ["R&D", "(published)", "0.987", "-"]
        note = "Published, not from this run: R&D (Lee, 2020). It samples items."
        assert note in " ".join(table.split())
        assert not any(word in table for word in ("Elsewhere", "Deeper", "Chen"))
    assert r"R\&D (published)" in toccf("evaluate -c paper.yaml --format latex").stdout
    for flags in ("--on valid", "--group warm", "--max-repeats 0", "--format csv"):
        assert "0.987" not in toccf(f"evaluate -c paper.yaml {flags}").stdout


def test_a_figure_needs_a_metric_and_a_cut_off(toccf):
    Path("paper.yaml").write_text(CONFIG.replace("HR@10", "hits"))
    assert "such as ndcg@10" in toccf("evaluate -c paper.yaml", code=2).stderr


@pytest.mark.parametrize("name", ["beauty", "diginetica", "tafeng"])
def test_each_benchmarks_table_has_a_column_for_its_published_figures(name):
    config = load_config(ROOT / "configs" / f"{name}.yaml")
    shown = {f"{metric}@{k}" for metric in config.evaluate.metric for k in config.evaluate.k}
    assert config.evaluate.published
    for published in config.evaluate.published:
        assert published.figures.keys() <= shown
        assert published.dataset in (None, *(data.stored_name for data in config.data))
