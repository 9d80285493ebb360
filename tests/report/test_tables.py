import csv
import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from report.samples import (
    HOSTILE,
    by_skill,
    compare,
    folds,
    held_out,
    hostile,
    manifest,
    ranked,
    standard,
)

from toccf_cli.errors import UsageError
from toccf_cli.evaluation.statistics import holm
from toccf_cli.report.backtest_tables import BacktestTables
from toccf_cli.report.dataset_table import datasets_table
from toccf_cli.report.findings import caveats, finding
from toccf_cli.report.long_table import long_table
from toccf_cli.report.table_formats import plain_table, render
from toccf_cli.report.tables import selection


def results_table(evaluations, form, **shown):
    shown = selection([evaluation.summary for evaluation in evaluations], **shown)
    return render(long_table(evaluations, form, shown), form)


def backtest_table(backtest, form, *metrics):
    return render(BacktestTables(backtest, metrics=metrics).main(form), form)


def line(text, start):
    return next(line for line in text.splitlines() if line.strip().startswith(start))


def prose(*evaluations, **options):
    return " ".join(results_table(evaluations, "table", **options).split())


def test_the_default_is_the_papers_table_2():
    evaluation = standard()
    text = results_table([evaluation], "table")
    assert re.split(r"\s{2,}", line(text, "model")) == [
        *("model", "alpha", "T", "other"),
        *("Precision@5", "Recall@5", "F1@5", "NDCG@5", "1-call@5", "NDCG@5 95% CI"),
    ]
    tsl = evaluation.summary.estimates["all", "ndcg", 5]["tsl"]
    cells = line(text, "tsl").split()
    assert cells[:3] == ["tsl", "0.1", "100"]
    assert cells[6] == f"{tsl.value:.4f}*+"
    assert cells[8:] == [f"[{tsl.low:.4f},", f"{tsl.high:.4f}]"]
    assert "half_life=27" in line(text, "trending")
    assert line(text, "pop").split()[4].endswith("-")
    assert not set("*+-") & set(line(text, "bpr"))


@pytest.mark.parametrize("seeds", [1, 3])
def test_it_fits_a_terminal(seeds):
    assert max(map(len, results_table([standard(seeds)], "table").splitlines())) <= 110


def test_the_notes_say_who_fails_and_what_cannot_be_trusted():
    text = prose(standard())
    assert (
        "tsl beats trending significantly in NDCG@5. "
        "bpr does not differ from it significantly; pop is significantly worse."
    ) in text
    assert "40 warm and 260 cold (87%" in text
    assert "Too few to trust (under 100 users): the 40 warm users." in text
    assert "One training seed for bpr and tsl" in text
    for absent in ("±", "synthetic", "leak", "published", "flatter", "Not tuned"):
        assert absent not in text


def test_several_seeds_give_a_spread_in_place_of_the_warning():
    evaluation = standard(3)
    assert f"±{evaluation.summary.estimates['all', 'ndcg', 5]['tsl'].spread:.4f}" in prose(
        evaluation
    )
    assert "One training seed" not in prose(evaluation)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"synthetic": True}, "shop (synthetic): test"),
        ({"options": {"split": "last-out"}}, "lets the future leak"),
        ({"split": "valid"}, "flatter the tuned models"),
    ],
)
def test_limits_of_the_protocol_are_stated(options, words):
    assert words in prose(standard(**options))


def test_published_figures_appear_only_beside_what_they_measured():
    paper = standard(paper="ml10m")
    assert "published 0.01 500 0.1391 0.0533 0.0633 0.1442 0.4552 " in prose(paper)
    assert "published 0.001 500 0.0518 " in prose(standard(paper="netflix"))
    assert "published" not in prose(paper, ks=[10]) + prose(paper, groups=["warm"])
    assert "published" not in prose(standard(paper="ml10m", split="valid"))


def test_the_marks_and_the_notes_follow_the_baseline():
    text = results_table([standard(baseline="tsl")], "table")
    assert line(text, "trending").split()[5].endswith("-")
    assert "No model beats tsl significantly in NDCG@5" in text
    assert "beats trending" not in text


def test_without_a_baseline_nothing_is_marked_significant():
    evaluation = by_skill({"pop": 0, "tsl": 0.5})
    assert "No differences are tested" in prose(evaluation)
    assert "+" not in prose(evaluation)
    assert evaluation.summary.difference_rows() == []


def test_several_data_sets_groups_and_ks_share_one_header():
    text = prose(standard(), standard(dataset="films"), groups=["history"], ks=[5, 10])
    assert text.count("Precision@K") == 1
    assert "films: test, 260 users with 0 training items, K = 10" in text
    assert "MAP@5 MAP@10 Coverage@5" in prose(standard(), metrics=["map", "coverage"], ks=[5, 10])


def test_a_note_names_its_data_set_unless_it_holds_for_all():
    text = prose(standard(1), standard(3, dataset="films"))
    assert "[shop] One training seed for bpr and tsl" in text
    assert "[films] Values with ±" in text
    assert text.count("Users: 40 warm") == 1


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_a_long_remark_is_given_once_and_widens_no_row(form):
    users = held_out()
    remark = "; ".join(f"part{n} 0.{n}" for n in range(20))
    evaluation = compare(
        [ranked("pop", users, 0), ranked("blend", users, 0.5, remark=remark)], users
    )
    text = results_table([evaluation], form, groups=["warm", "cold"])
    assert " ".join(text.split()).count(f"Other: blend ({remark}).") == 1
    assert not any("part0" in row for row in text.splitlines() if "see below" in row)
    assert text.count("see below") == 2


def test_a_single_user_is_shown_without_statistics():
    user = held_out(warm=1, cold=0)
    evaluation = compare([ranked("trending", user, 0), ranked("tsl", user, 1, seeds=2)], user)
    assert "Too few to trust (under 100 users): the 1 user." in prose(evaluation)
    assert {row["p_holm"] for row in evaluation.summary.difference_rows()} == {None}
    with pytest.raises(UsageError, match="no users in cold"):
        prose(evaluation, groups=["cold"])


@pytest.mark.parametrize(
    ("flags", "words"), [("--metric ndgc", "mean 'ndcg'"), ("--group worm", "'warm'")]
)
def test_bad_choices_name_the_remedy(toccf, flags, words):
    assert words in toccf(f"evaluate {flags}", code=2).stderr


def test_an_unknown_baseline_names_the_nearest_model():
    with pytest.raises(UsageError, match="such as 'tsl'"):
        standard(baseline="tls")


def test_differences_are_model_less_baseline_with_holm_over_the_models():
    evaluation = standard()
    cell = ("warm", "ndcg", 5)
    rows = [
        r for r in evaluation.summary.difference_rows() if (r["group"], r["metric"], r["k"]) == cell
    ]
    pop, trending, bpr, tsl = (
        evaluation.summary.value(model.name, cell) for model in evaluation.models
    )
    assert [(r["model"], r["baseline"]) for r in rows] == [
        (m, "trending") for m in ("pop", "bpr", "tsl")
    ]
    assert [r["difference"] + trending for r in rows] == pytest.approx([pop, bpr, tsl])
    assert [r["p_holm"] for r in rows] == holm([r["p"] for r in rows])


@pytest.mark.parametrize(
    ("skills", "pattern"),
    [
        ({"trending": 0.2, "tsl": 0.5}, r"^tsl .* above trending .* gain is significant"),
        ({"trending": 0.5, "tsl": 0.2}, r"^No model beats trending .* tsl .* is significant"),
        ({"trending": 0.2, "tsl": 0.201}, r"is not significant \(p\s=\s"),
        ({"tsl": 0.2, "trending": 0.2}, r"^trending .* and tsl .* tie"),
        ({"pop": 0, "tsl": 0.5}, r"^tsl .* highest .* pop .* is significant"),
        ({"tsl": 0.5}, "the only model"),
    ],
)
def test_the_finding(skills, pattern):
    assert re.search(pattern, finding(by_skill(skills), "ndcg", 5))


def test_no_headline_calls_a_test_on_too_few_users_significant():
    users = held_out(warm=28, cold=0)
    few = compare([ranked("trending", users, 0), ranked("tsl", users, 1)], users)
    assert few.summary.differences["all", "ndcg", 5]["tsl"].verdict == 1
    pooled = replace(folds(few, few), horizon="7d", pooled=few.summary)
    texts = [
        finding(few, "ndcg", 5),
        *(BacktestTables(b).finding() for b in (folds(few, few), pooled)),
    ]
    assert all("trust" in text and "significant" not in text for text in texts)


@pytest.mark.parametrize(
    ("metric", "words"),
    [("new-recall", "targets that are not repeats"), ("tail-recall", "that training never saw")],
)
def test_a_metrics_note_says_which_targets_it_counts(metric, words):
    text = prose(standard(metrics=[metric]), metrics=[metric])
    assert words in text
    assert "new items" not in text


def test_the_finding_is_qualified_when_another_model_leads_at_a_larger_k():
    users = held_out()
    good = ranked("late", users, 1)
    late = replace(good, lists=np.roll(good.lists, 5, axis=2))  # its hits start at rank 6
    evaluation = compare([ranked("pop", users, 0), late], users)
    assert finding(evaluation, "ndcg", 5).startswith("pop ")
    assert "late has the highest NDCG@10" in " ".join(caveats(evaluation, "ndcg", 5))
    assert "depends on K" not in " ".join(caveats(standard(), "ndcg", 5))


@pytest.mark.parametrize(
    ("tsl_skills", "words"),
    [
        ((0.5, 0.6), r"tsl has the best .* win holds: it beats trending"),
        ((0.9, 0.0), r"tsl .* does not hold .* 1 of 2 periods \(1 significantly\) .* behind in 1"),
        ((0.0, 0.01), r"trending has the best .* win holds: it beats tsl"),
        ((0.5, 0.24), r"leads trending in all 2 periods, but the lead is significant in only 1"),
    ],
)
def test_a_backtest_says_whether_the_win_holds(tsl_skills, words):
    periods = folds(*(by_skill({"trending": 0.2, "tsl": skill}) for skill in tsl_skills))
    text = backtest_table(periods, "table")
    assert line(text, "model").split() == ["model", "2022-01-01", "2022-02-01", "mean"]
    assert re.search(words, " ".join(text.split()))


def test_against_the_best_a_backtests_sentence_agrees_with_its_arrows():
    verdicts = set()
    others = {name: 0.2 - place / 1000 for place, name in enumerate("abcdefg")}
    for skill in (0.28, 0.29, 0.295):  # the second wins if only seven tests are corrected for
        period = by_skill(others | {"tsl": skill}, baseline="best")
        marked = period.summary.differences["all", "ndcg", 5]["tsl"].verdict > 0
        assert ("its win holds" in BacktestTables(folds(period, period)).finding()) == marked
        verdicts.add(marked)
    assert verdicts == {False, True}


def test_a_model_missing_from_a_period_has_no_mean():
    periods = folds(by_skill({"trending": 0.2, "tsl": 0.9}), by_skill({"trending": 0.2}))
    assert line(backtest_table(periods, "table"), "tsl").split()[2:] == ["-", "-"]


def test_table_3_in_every_kind_of_format():
    manifests = {"=shop": manifest(), "demo": manifest(synthetic=True)}
    row = line(datasets_table(manifests, "table"), "demo")
    assert " ".join(row.split()) == (
        "demo (synthetic) paper 1,500 30 3,600 1,200 1,201 3,600 2.4 92.00%"
    )
    rows = list(csv.reader(datasets_table(manifests, "csv").splitlines()))
    assert ",".join(rows[1]) == "'=shop,paper,1500,30,3600,1200,1201,false,3600,2.4,0.92"
    records = json.loads(datasets_table(manifests, "json"))
    assert [(r["dataset"], r["synthetic"]) for r in records] == [("=shop", False), ("demo", True)]


def test_plain_tables_align_numbers_and_wide_text_and_spell_out_controls():
    assert plain_table([["name", "n"], ["模型", "1,000"], ["\x1b\n", "7"]]).splitlines() == [
        "name        n",
        "------  -----",
        "模型    1,000",
        "\\x1b\\n      7",
    ]


def test_plain_tables_import_nothing_heavy():
    code = "import sys, toccf_cli.report.dataset_table; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    wanted = {"toccf_cli.report.table_formats"}
    assert set(loaded.split()) & {*wanted, "scipy", "numba", "matplotlib"} == wanted


def test_hostile_names_stay_text_in_markdown():
    text = results_table([hostile()], "markdown")
    rows = [re.split(r"(?<!\\)\|", row)[1:-1] for row in text.splitlines() if row.startswith("|")]
    assert len({len(row) for row in rows}) == 1
    names = [row[0].strip() for row in rows[2:]]
    assert [html.unescape(re.sub(r"\\(.)", r"\1", name)) for name in names] == HOSTILE
    assert not set("$*[_") & set(re.sub(r"\\.", "", "".join(names)))
    assert "<" not in text


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex, pdftotext"
)
def test_latex_compiles_and_prints_hostile_names(tmp_path):
    characters = "".join(map(chr, range(0x250)))
    tables = [
        results_table([hostile()], "latex"),
        results_table([standard(3, paper="ml10m"), standard(dataset="b")], "latex"),
        backtest_table(folds(standard(), standard()), "latex"),
        datasets_table({name: manifest() for name in HOSTILE}, "latex"),
        plain_table([["x"], *([characters[i : i + 16]] for i in range(0, 0x250, 16))], "latex"),
    ]
    document = [r"\documentclass{article}\usepackage{booktabs}\begin{document}", *tables]
    (tmp_path / "t.tex").write_text("\n".join([*document, r"\end{document}"]), encoding="utf-8")
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "errors": "replace"}
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], **options)
    assert done.returncode == 0, done.stdout[-2000:]
    printed = subprocess.run(["pdftotext", "t.pdf", "-"], **options).stdout
    for text in (
        "<script>",
        "& 50%",
        "=1+1",
        "a|b",
        "[x]*y*",
        r"\end{table*}",
        "[U+6A21]",
        "0.1442",
    ):
        assert text in printed


def test_a_parameter_gets_a_column_by_its_models_headline_and_not_by_its_name():
    users = held_out()
    walk = ranked("rp3beta", users, 0.3, params={"alpha": 0.7}, tuned=("alpha",))
    ials = ranked("ials", users, 0.4, params={"alpha": 8.0, "T": 15})
    text = results_table([compare([walk, ials], users)], "table")
    assert line(text, "model").split()[:3] == ["model", "T", "other"]
    assert line(text, "rp3beta").split()[1] == "alpha=0.7"
    assert line(text, "ials").split()[1] == "15"


def test_a_composite_is_flattered_by_valid_although_it_has_no_axes():
    users = held_out()
    for name, flattered in (("blend", True), ("pop", False)):
        text = prose(compare([ranked(name, users, 0.3)], users, split="valid"))
        assert ("flatter" in text) == flattered


@pytest.mark.parametrize("metric", ["gini", "repeat-share", "repeat-recall"])
def test_a_backtest_shows_an_optional_metric_even_if_a_period_lacks_it(metric):
    users = held_out(warm=0)
    cold = compare([ranked("trending", users, 0.2), ranked("tsl", users, 0.5)], users)
    periods = [by_skill({"trending": 0.2, "tsl": 0.5}), cold]
    backtest = folds(*(replace(period, metrics=[metric]) for period in periods))
    text = backtest_table(backtest, "table", metric)
    assert re.match(r"tsl +\d\.\d{4}", line(text, "tsl"))
    assert "nan" not in text
