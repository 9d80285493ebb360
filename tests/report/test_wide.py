"""The table for a paper, and tests against the best other model."""

import re
import shutil
import subprocess
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from report.samples import by_skill, compare, held_out, hostile, ranked, standard

from toccf_cli.errors import UsageError
from toccf_cli.evaluation.statistics import holm, paired_test
from toccf_cli.report.findings import against_baseline, finding
from toccf_cli.report.table_formats import render
from toccf_cli.report.tables import selection
from toccf_cli.report.wide_table import wide_rows, wide_table

CELL = ("all", "ndcg", 5)


@pytest.fixture(scope="module")
def two():
    more = {"metrics": ["repeat-recall"]}
    return [
        by_skill({"pop": 0, "trending": 0.2, "tsl": 0.5}, **more),
        by_skill({"pop": 0.01, "trending": 0.6, "bpr": 0.1, "tsl": 0.4}, dataset="films", **more),
    ]


def table(evaluations, form="table", metrics=("ndcg", "recall"), gain_of=None, groups=("all",)):
    shown = selection([evaluation.summary for evaluation in evaluations], groups, metrics)
    return wide_table(evaluations, form, shown, gain_of)


def cells(found):
    return {row.cells[0].text: row.cells[1:] for row in found.blocks[0].rows}


def test_data_sets_are_groups_of_columns_with_a_best_a_second_and_a_gain(two):
    found = table(two)
    assert found.spans == [("shop", 2), ("films", 2)]
    assert found.header == ["model", *["NDCG@5", "Recall@5"] * 2]
    rows = cells(found)
    assert list(rows) == ["pop", "trending", "bpr", "tsl", "gain"]
    assert [(c.best, c.second) for c in rows["tsl"]] == [(True, False)] * 2 + [(False, True)] * 2
    assert [c.text for c in rows["bpr"][:2]] == ["-", "-"]
    tsl, trending = (two[1].summary.value(name, CELL) for name in ("tsl", "trending"))
    assert rows["tsl"][2].text == f"{tsl:.4f}"
    assert rows["gain"][2].text == f"{trending / tsl - 1:+.1%}"
    assert cells(table(two, gain_of="tsl"))["gain of tsl"][2].text == f"{tsl / trending - 1:+.1%}"
    assert cells(table(two, gain_of="bpr"))["gain of bpr"][0].text == "-"
    with pytest.raises(UsageError, match="such as 'tsl'"):
        table(two, gain_of="tls")


def test_the_best_model_s_gain_is_positive_among_negative_scores():
    evaluation = by_skill({"pop": 0, "tsl": 0.5})
    estimates = evaluation.summary.estimates[CELL]
    for model, value in (("pop", -4.0), ("tsl", -3.0)):
        estimates[model] = estimates[model]._replace(value=value)
    assert cells(table([evaluation]))["gain"][0].text == "+25.0%"


def test_each_format_has_its_marks(two):
    best, second = (f"{two[0].summary.value(name, CELL):.4f}" for name in ("tsl", "trending"))
    for form, marks in {
        "table": [f"{best}*+", f"{second} (2nd)"],
        "markdown": [f"**{best}** ↑", f"<ins>{second}</ins>", "| shop NDCG@5 |"],
        "latex": [rf"\textbf{{{best}}}", rf"\underline{{{second}}}", r"\multicolumn{2}{c}{shop}"],
    }.items():
        text = render(table(two, form), form)
        assert all(mark in text for mark in marks)
    over, header = render(table(two), "table").splitlines()[:2]
    assert over.index("films") > header.index("Recall@5")


def test_a_shared_best_has_no_second_and_a_lower_gini_is_better():
    tied = cells(table([by_skill({"pop": 0, "bpr": 0.5, "tsl": 0.5})]))
    assert [(row[0].best, row[0].second) for row in tied.values()][:3] == [(0, 0), (1, 0), (1, 0)]
    users = held_out()
    varied = ranked("tsl", users, 0)
    same = replace(varied, name="pop", lists=np.broadcast_to(varied.lists[:, :1], (1, 300, 15)))
    metrics = ["gini", "repeat-share"]
    rows = cells(table([compare([same, varied], users, metrics=metrics)], metrics=metrics))
    assert [cell.best for cell in (*rows["tsl"], *rows["pop"])] == [True, False, False, False]
    assert re.fullmatch(r"\+\d+\.\d% -", " ".join(cell.text for cell in rows["gain"]))


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_a_metric_that_no_user_of_a_group_has_is_a_dash(two, form):
    text = render(table(two, form, ["repeat-recall"], groups=["cold"]), form)
    assert "nan" not in text.lower()
    assert not re.search(r"\d\.\d{4}", text)
    assert "0 of the 260 cold users" in " ".join(text.replace("%", "").split())


def test_the_same_values_come_as_rows(two):
    rows = {
        row["model"]: row for row in wide_rows(two, selection([two[0].summary], metrics=["ndcg"]))
    }
    value = two[1].summary.value("bpr", CELL)
    assert list(rows["bpr"].items())[2:] == [("shop ndcg@5", None), ("films ndcg@5", value)]


def test_display_names_replace_every_name_that_a_reader_sees():
    names = {"tsl": "TSL", "trending": "Recent", "shop": "Grocer", "1-call": "HR"}
    evaluation = replace(standard(), names=names)
    text = render(table([evaluation], metrics=["1-call"], gain_of="tsl"), "table")
    text += finding(evaluation, "1-call", 5)
    assert all(shown in text and name not in text for name, shown in names.items())
    assert {row["baseline"] for row in evaluation.summary.difference_rows()} == {"trending"}
    with pytest.raises(UsageError, match="Two models are named 'pop'"):
        replace(evaluation, names={"tsl": "pop"})


def test_against_the_best_each_model_meets_the_strongest_other():
    evaluation = standard(baseline="best")
    rows = [
        r for r in evaluation.summary.difference_rows() if (r["group"], r["metric"], r["k"]) == CELL
    ]
    second = evaluation.summary.ranking(CELL)[1]
    assert [row["baseline"] for row in rows] == ["tsl", "tsl", "tsl", second]
    pairs = list(combinations(evaluation.models, 2))
    p = [
        paired_test(*(evaluation.results.values(m.name, "ndcg")[0] for m in pair)).p
        for pair in pairs
    ]
    adjusted = {frozenset(m.name for m in pair): q for pair, q in zip(pairs, holm(p), strict=True)}
    for row in rows:
        names = row["model"], row["baseline"]
        value, rival = (evaluation.summary.value(name, CELL) for name in names)
        assert row["low"] < row["difference"] == pytest.approx(value - rival)
        assert row["p_holm"] == pytest.approx(adjusted[frozenset(names)])
    assert against_baseline(evaluation.summary, CELL).startswith("tsl beats every other model")
    assert "is significant" in finding(evaluation, "ndcg", 5)


def test_among_equal_models_the_luckiest_is_rarely_called_better():
    users = held_out()
    draws = [ranked(f"m{n}", users, n * 1e-3) for n in range(360)]
    draws = [
        replace(d, lists=np.random.default_rng(n).permuted(d.lists, axis=1))
        for n, d in enumerate(draws)
    ]
    alarms = 0
    for start in range(0, len(draws), 6):
        results = compare(draws[start : start + 6], users).results
        found = results.summary("no intervals", baseline="best", groups=["all"]).differences[CELL]
        alarms += any(difference.verdict for difference in found.values())
    assert alarms <= 7  # of 60; at the 5% level, more has a chance of 1 in 100


def test_a_model_named_best_stays_a_baseline():
    evaluation = by_skill({"best": 0, "tsl": 0.5, "bpr": 0.2}, baseline="best")
    assert {row["baseline"] for row in evaluation.summary.difference_rows()} == {"best"}


@pytest.mark.parametrize("ties", ["hash", "file"])
def test_the_caption_names_the_order_of_ties_where_it_decides_targets(ties):
    order = {"hash": "a seeded random order", "file": "the file's order"}[ties]
    last_out = standard(options={"split": "last-out", "ties": ties})
    assert order in table([last_out], "latex").caption
    assert f"(--ties {ties})" in " ".join(table([last_out]).notes)
    assert "same time" not in table([standard()], "latex").caption


def test_a_second_that_is_significantly_worse_can_be_read():
    evaluation = by_skill({"trending": 0.5, "tsl": 0.2, "pop": 0})
    value = evaluation.summary.value("tsl", CELL)
    assert f"{value:.4f}- (2nd)" in render(table([evaluation]), "table")


def test_the_caption_explains_the_spread_and_the_seeds():
    assert (
        "± are the mean and standard deviation over 3 training seeds"
        in table([standard(3)], "latex").caption
    )
    assert "a single training seed" in table([standard(1)], "latex").caption
    assert "seed" not in table([by_skill({"pop": 0})], "latex").caption


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex, pdftotext"
)
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_with_its_caption_and_label_and_keeps_notes_off_the_page(tmp_path, packages):
    greek = "".join(map(chr, range(0x3B1, 0x3CA)))
    named = replace(standard(3), names={"bpr": "RP³β", "pop": greek})
    found = table([hostile(), named], "latex", ["ndcg", "recall", "map"], "pop")
    found = replace(found, caption="Ours & 100% \\bad\n{theirs", label="tab:main_1")
    text = render(found, "latex")
    assert "% [shop] Parameters: trending (half_life=27)" in text
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "t.tex").write_text(f"{document}\n{text}\n\\end{{document}}", encoding="utf-8")
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "errors": "replace"}
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], **options)
    assert done.returncode == 0, done.stdout[-2000:]
    assert ("Overfull \\hbox" in done.stdout) == (packages == "booktabs")
    assert r"\newlabel{tab:main_1}{{1}" in (tmp_path / "t.aux").read_text()
    printed = subprocess.run(["pdftotext", "t.pdf", "-"], **options).stdout
    assert "Table 1: Ours & 100%" in printed
    assert "<script>" in printed
    assert "Parameters" not in printed
