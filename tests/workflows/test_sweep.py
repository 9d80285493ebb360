"""A sweep scores other parameters around the chosen ones, and changes nothing."""

import json
import shutil
from pathlib import Path

import pytest
from commands import SMALL_DEMO, Toccf

import toccf_cli
from toccf_cli.fitting import workers
from toccf_cli.report import drawing

SWEEP = "sweep -m bpr --values d=4,8 --workers 1"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    toccf = Toccf(tmp_path_factory.mktemp("tuned"))
    toccf(f"{SMALL_DEMO} --split chronological")
    toccf("tune -m bpr --values T=3 --set d=8 --seeds 2 --workers 1")
    return toccf.workdir


@pytest.fixture
def demo(toccf, tuned):
    shutil.copytree(tuned, toccf.workdir)
    return toccf


@pytest.fixture
def charts(monkeypatch):
    """Collects the figures, which then are not drawn."""
    found = []
    monkeypatch.setattr(drawing, "save", lambda chart, *_, **__: found.append(chart))
    return found


def test_it_changes_no_choice_no_model_and_no_table(demo):
    def state():
        table, folder = demo("evaluate -m bpr -m trending").stdout, demo.workdir / "demo"
        files = [folder / "choices.json", *folder.glob("models/*/*"), *folder.glob("results/*.csv")]
        return table, {file: file.read_bytes() for file in files}

    before = state()
    text = demo(f"{SWEEP} --values T=1,3 --seeds 3").stdout
    assert "bpr on valid" in text
    assert "mean of 3 seeds" in text
    assert text.count("chosen") == 1
    written = {file.name for file in (demo.workdir / "demo/results/sweeps").iterdir()}
    assert written == {"bpr.csv", "bpr.png", "bpr.pdf"}
    assert state() == before


@pytest.mark.parametrize("on", ["valid", "test"])
def test_the_chosen_point_has_the_figures_of_evaluate(demo, charts, on):
    assert f"bpr on {on}" in demo(SWEEP, *["--on", on] * (on == "test")).stdout
    rows = demo.results("sweeps/bpr.csv")
    expected = demo.rows(f"evaluate -m bpr --on {on} --group all --format csv")
    assert [{key: r[key] for key in expected[0]} for r in rows if r["chosen"] == "true"] == expected
    assert {(row["d"], json.loads(row["params"])["T"]) for row in rows} == {("4", 3), ("8", 3)}

    ((curve,),) = [chart.curves for chart in charts]
    (row,) = (row for row in expected if (row["metric"], row["k"]) == ("ndcg", "5"))
    value, spread, low, high = (float(row[key]) for key in ("value", "spread", "low", "high"))
    assert charts[0].y_label == f"NDCG@5 on {on}"
    assert curve.chosen == (1, value)
    assert curve.intervals[1] == (1, low, high)
    assert curve.spreads[1] == (1, value - spread, value + spread)


def test_another_point_has_the_figures_of_a_fit_with_its_values(demo, charts):
    others = "--set T=20 --set gamma=0.1 --seeds 2"
    rows = demo.rows(f"{SWEEP} {others} --format csv")
    values = {d: [row["value"] for row in rows if row["d"] == d] for d in ("4", "8")}
    demo(f"train -m bpr --set d=4 {others} --force --workers 1")
    fitted = demo.rows("evaluate -m bpr --on valid --group all --format csv")
    assert [row["value"] for row in fitted] == values["4"] != values["8"]


def test_a_config_and_python_give_the_same_rows_without_fitting_again(demo, charts, monkeypatch):
    expected = json.loads(demo(f"{SWEEP} --format json").stdout)
    monkeypatch.setattr(workers, "advance", None)
    Path("c.yaml").write_text("sweep: {model: bpr, values: {d: [4, 8]}}")
    assert json.loads(demo("sweep -c c.yaml --format json").stdout) == expected
    assert toccf_cli.sweep("bpr", {"d": [4, 8]}) == expected


def test_a_point_that_diverges_is_shown_as_such(demo, charts):
    done = demo("sweep -m bpr --values gamma=0.01,1000 --set alpha=0 --workers 1")
    assert "diverged" in done.stdout
    assert {row["gamma"] for row in demo.results("sweeps/bpr.csv")} == {"0.01"}


def test_a_model_without_a_choice_is_swept_around_its_defaults_and_stays_unfitted(demo, charts):
    done = demo("sweep -m fism --values T=1,2 --workers 1")
    assert "no chosen parameters" in done.stderr
    assert "chosen" not in done.stdout
    assert "not fitted yet" in demo("evaluate -m fism", code=1).stderr


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--values d=4", "name it with -m"),
        ("-m bpr", "--values KEY=A,B,C"),
        ("-m bpr --values d=4 --values T=1 --values alpha=1", "one or two"),
        ("-m bpr --values gama=4", "did you mean 'gamma'"),
        ("-m bpr --values d=4,-1", "d is -1"),
    ],
)
def test_a_bad_request_gets_its_remedy(demo, flags, remedy):
    assert remedy in demo(f"sweep {flags}", code=2).stderr
