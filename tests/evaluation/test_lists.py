"""Lists that leave `toccf evaluate`, and lists that enter it."""

import html
import json
import re
import runpy
from pathlib import Path
from statistics import fmean

import duckdb
import pytest
import pytrec_eval
from commands import ROOT, csv_rows
from evaluation.logs import ODD_IDS, START, events, prepare_shop
from threadpoolctl import threadpool_limits

TREC_NAMES = {
    "precision": "P.{k}",
    "recall": "recall.{k}",
    "ndcg": "ndcg_cut.{k}",
    "map": "map_cut.{k}",
    "1-call": "success.{k}",
}
AT_DEPTH = {"mrr": "recip_rank"}  # it has no cut-off, so it is at the length of the run


def figures(rows, model):
    return {(r["group"], r["metric"], r["k"]): r["value"] for r in rows if r["model"] == model}


def trec_mean(qrels_file, run_file, measure):
    qrels = pytrec_eval.parse_qrel(qrels_file.read_text("utf-8").splitlines())
    run = pytrec_eval.parse_run(run_file.read_text("utf-8").splitlines())
    by_user = pytrec_eval.RelevanceEvaluator(qrels, {measure}).evaluate(run)
    return sum(scores[measure.replace(".", "_")] for scores in by_user.values()) / len(qrels)


@pytest.mark.parametrize(("split", "on"), [("paper", "valid"), ("chronological", "test")])
def test_trec_eval_gives_the_same_metrics_from_the_exported_files(toccf, split, on):
    results = prepare_shop(toccf, f"--split {split}", events(odd_ids=ODD_IDS))
    toccf("train -m tsl --set T=5 --seeds 2")
    rows = toccf.rows(f"evaluate -m icf-cosine -m tsl -k 3,10 --on {on} --trec --format csv")
    folder = results / ("trec" if on == "test" else "trec-valid")
    cases = [(metric, k, name.format(k=k)) for metric, name in TREC_NAMES.items() for k in (3, 10)]
    cases += [(metric, 10, name) for metric, name in AT_DEPTH.items()]
    for model, seeds in (("icf-cosine", 1), ("tsl", 2)):
        runs = list(folder.rglob(f"{model}.run"))
        assert len(runs) == seeds
        for metric, k, name in cases:
            theirs = fmean(trec_mean(folder / "qrels.txt", run, name) for run in runs)
            assert theirs > 0
            assert float(figures(rows, model)["all", metric, str(k)]) == pytest.approx(
                theirs, abs=1e-9
            )


def test_an_export_leaves_no_files_of_seeds_that_the_fit_no_longer_has(toccf):
    results = prepare_shop(toccf)
    for seeds in (2, 1):
        toccf(f"train -m bpr --set T=1 --seeds {seeds}")
        toccf("evaluate -m bpr -k 5 --save-lists")
        assert len(list((results / "lists").rglob("bpr.csv"))) == seeds


def test_saved_lists_score_the_same_from_every_format(toccf):
    late = [(user, "new", START + 10**7) for user in ODD_IDS]  # so that each is a test user
    results = prepare_shop(toccf, "--split chronological", events(odd_ids=ODD_IDS) + late)
    saved = results / "lists" / "icf-cosine.csv"
    toccf("evaluate -m icf-cosine -k 5,60 --save-lists --raw")
    saved.rename("raw.csv")
    written = csv_rows(Path("raw.csv").read_text("utf-8"))
    assert {row["user"] for row in written} & {row["item"] for row in written} == set(ODD_IDS)
    # By score, and in another order.
    duckdb.read_csv("raw.csv", all_varchar=True).select("user, item, -rank::int AS score").order(
        "item"
    ).write_parquet("scores.parquet")
    toccf("evaluate -m icf-cosine -k 5,60 --save-lists --trec")
    assert "'=1+1" in {row["item"] for row in csv_rows(saved.read_text("utf-8"))}

    files = [saved, "raw.csv", "scores.parquet", results / "trec" / "icf-cosine.run"]
    flags = [f"--lists=copy{n}={file}" for n, file in enumerate(files)]
    rows = toccf.rows("evaluate -m icf-cosine -k 5,60 --format csv", *flags)
    for n in range(len(files)):
        assert figures(rows, f"copy{n}") == figures(rows, "icf-cosine")


def test_outside_lists_are_kept_and_tested_like_any_model(toccf):
    results = prepare_shop(toccf)
    toccf("evaluate -m pop -k 5 --save-lists")
    (results / "lists" / "pop.csv").rename("a.csv")
    assert "toccf model" in toccf("evaluate --lists tsl=a.csv", code=2).stderr
    assert "shorter" not in toccf("evaluate -m pop -k 5 --lists theirs=a.csv").output
    Path("a.csv").unlink()

    assert "lists shorter than 6" in toccf("evaluate -m theirs --baseline pop -k 5,6").stdout
    tests = [row for row in toccf.results("significance.csv", "shop") if row["k"] == "5"]
    assert {(t["model"], t["baseline"], t["difference"]) for t in tests} == {
        ("theirs", "pop", "0.0")
    }

    Path("c.yaml").write_text("models: {theirs: {kind: icf-cosine}}")
    rows = json.loads(toccf("evaluate -c c.yaml -k 5 --format json").stdout)
    assert all("neighbors" in row["params"] for row in rows if row["model"] == "theirs")


def test_hostile_names_stay_text_in_every_format(toccf):
    names = ["<script>", "a_b & 50%", "$x", "=1+1"]
    prepare_shop(toccf, "--as =2+2 --repeats drop")
    Path("c.yaml").write_text(json.dumps({"models": {name: {"kind": "pop"} for name in names}}))

    def printed(form, *more):
        return toccf(f"evaluate -c c.yaml -k 5 --format {form}", *more).stdout

    def cells(rows):
        return {cell for row in rows for cell in (row["dataset"], row["model"])}

    assert cells(json.loads(printed("json"))) == {"=2+2", *names}
    assert cells(csv_rows(printed("csv"))) == {"'=2+2", *names[:3], "'=1+1"}
    assert cells(toccf.results("metrics.csv", "=2+2")) == {"'=2+2", *names[:3], "'=1+1"}
    assert cells(csv_rows(printed("csv", "--raw"))) == {"=2+2", *names}
    text, markdown, latex = printed("table"), printed("markdown"), printed("latex")
    assert all(f"\n{name} " in text for name in names)
    for name in (html.escape("<script>"), r"a\_b &amp; 50%", r"\$x", "=1+1"):
        assert f"\n| {name} |" in markdown
    for name in (r"\textless{}script\textgreater{}", r"a\_b \& 50\%", r"\$x", "=1+1"):
        assert f"\n{name} &" in latex


def test_the_manuals_example_with_implicit_runs(toccf):
    pytest.importorskip("implicit")
    page = (ROOT / "docs" / "reports.md").read_text("utf-8")
    section = page.split("### An example with implicit")[1].split("\n#" + "# ")[0]
    (before, script, after) = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:3]
    Path("als.py").write_text(script)
    for line in (before + after).splitlines():
        if line == "python als.py":
            with threadpool_limits(1):
                runpy.run_path("als.py")
        else:
            done = toccf(line.removeprefix("toccf "))
    rows = toccf.results("metrics.csv")
    als, pop = (float(figures(rows, name)["warm", "ndcg", "5"]) for name in ("als", "pop"))
    assert als > pop
    assert "without a list" not in done.output
    assert "removed" not in done.output
