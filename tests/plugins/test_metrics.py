"""Users' own metrics, and intra-list diversity."""

import re
import shutil
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from commands import ROOT, Toccf
from fitting.test_cluster import Site
from items import boutique
from plugins.examples import TELLTALE, edit, forget_plugins

import toccf_cli
from toccf_cli.config.schema import TuneOptions
from toccf_cli.evaluation.diversity import intra_list_diversity
from toccf_cli.models.item_vectors import item_vectors
from toccf_cli.report import drawing
from toccf_cli.report import html as page
from toccf_cli.report.charts import Lines, Series
from toccf_cli.store.choices import read_choices
from toccf_cli.store.opening import open_folder
from toccf_cli.tuning.retune import searched_as_before

PAGE = (ROOT / "docs" / "own-metric.md").read_text(encoding="utf-8")
FIRST = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
SEARCH = "tune -m icf-cosine --values neighbors=2,50 --workers 1"


def write_metric(file, value, options=""):
    Path(file).write_text(
        "import toccf_cli as toccf\n"
        f"def score(listed, targets, log):\n    return {value}\n"
        f"METRIC = toccf.define_metric(score, {options})\n"
    )


def values(rows, metric):
    return [float(row["value"]) for row in rows if row["metric"] == metric]


@pytest.fixture
def misses(demo):
    """A metric of which less is better, and whose code leaves a trace when it is run."""
    write_metric("Misses.py", "not targets & set(listed)", "lower_is_better=True")
    Path("Misses.py").write_text(Path("Misses.py").read_text() + TELLTALE)
    return "--metric Misses.py:METRIC"


def test_the_manuals_metric_has_the_figures_of_its_built_in_twin(demo):
    Path("first.py").write_text(FIRST)
    text = demo("evaluate -m pop -m trending --metric first.py:METRIC,precision -k 1").stdout
    assert "first@1" in text
    for file in ("metrics.csv", "significance.csv"):
        ours, twin = (
            [row | {"metric": ""} for row in demo.results(file) if row["metric"] == metric]
            for metric in ("first", "precision")
        )
        assert ours == twin != []


def test_a_config_names_it_from_its_own_folder(demo):
    Path("a@b").mkdir()
    Path("a@b/first.py").write_text(FIRST)
    sections = "tune: {metric: 'first.py:METRIC@1'}\nevaluate: {metric: 'first.py:METRIC'}"
    Path("a@b/c.yaml").write_text(sections)
    assert "first@1 on valid" in demo(f"{SEARCH} -c a@b/c.yaml").stdout
    assert "first@5" in demo("evaluate -m icf-cosine -c a@b/c.yaml").stdout


def test_python_takes_the_definition_itself(demo):
    length = toccf_cli.define_metric(lambda listed, targets, log: len(listed), name="length")
    assert toccf_cli.tune("trending", metric=(length, 7))["trending"]["valid_score"] == 7
    assert set(values(toccf_cli.evaluate("trending", metrics=length, k=3), "length")) == {3}


def test_less_can_be_better_in_tuning_warnings_and_serving(demo, misses):
    assert "worse" not in demo(f"{SEARCH} {misses}@5").stderr
    rows = sorted(demo.results("tuning.csv"), key=lambda row: float(row["value"]))
    assert [row["best"] for row in rows] == ["true", "false"]
    worse = re.search(r'"neighbors": ?(\d+)', rows[1]["params"])[1]
    assert "worse" in demo(f"tune -m icf-cosine --values neighbors={worse} {misses}@5").stderr
    assert "worse" not in demo(f"{SEARCH} {misses}@5").stderr
    demo(f"tune -m trending {misses}@5")
    scores = {e.choice.name: e.choice.valid_score for e in read_choices(demo.workdir / "demo")}
    assert len(set(scores.values())) == 2
    forget_plugins()
    assert f"{min(scores, key=scores.get)} has the best" in demo("recommend --cold").stderr


def test_no_score_outlives_an_edit(demo):
    search = "tune -m bpr --values T=1,2 --workers 1"
    line = f"{search} --metric fixed.py:METRIC@5"
    write_metric("fixed.py", 1)
    demo(line)
    demo("evaluate -m pop --metric fixed.py:METRIC")
    forget_plugins()
    demo(f"{search} --metric recall@7")  # which writes the same trials again
    assert "Reused 2 finished trials, and ran 0" in demo(line).stderr
    edit("fixed.py", "return 1", "return 2")
    forget_plugins()
    assert "another version of the metric" in demo("evaluate -m bpr", code=1).stderr
    demo(line)
    assert values(demo.results("tuning.csv"), "fixed") == [2, 2]
    demo("evaluate -m bpr --metric fixed.py:METRIC")
    assert set(values(demo.results("metrics.csv"), "fixed")) == {2}


def test_what_is_stored_runs_no_code_and_says_how_to_name_it(demo, misses, monkeypatch):
    for module in (drawing, page):
        monkeypatch.setattr(module, "save", lambda *_: b"")
    demo(f"{SEARCH} {misses}@5")
    text = demo(f"backtest -m pop -m trending --horizon 10% --folds 2 {misses} {misses}@5").stdout
    assert "has the lowest Misses@5" in " ".join(text.split())
    forget_plugins()
    Path("Misses.py.ran").unlink()
    report = Path(demo("report -m icf-cosine").stdout.strip()).read_text("utf-8")
    report = re.sub(r"<[^>]*>", "", report)
    assert re.search(r"toccf tune .*--metric Misses.py:METRIC@5", report)
    assert re.search(r"toccf backtest .*--metric Misses.py:METRIC", report)
    demo("status")
    demo("evaluate -m pop --metric Misses", code=2)
    choice = read_choices(demo.workdir / "demo")[0].choice
    with pytest.raises(toccf_cli.UsageError, match=r"--metric Misses\.py:METRIC@5"):
        searched_as_before(choice, TuneOptions())
    assert not Path("Misses.py.ran").exists()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1 / 0", r'failed:\nTraceback.*\n  File ".*bad.py", line 3, in score\n(.*\n)*ZeroDiv'),
        ("float('nan')", r'returned nan; .*\n  File ".*bad.py", line 2, in score'),
        ("None", "returned None"),
        ("'1'", "returned '1'"),
        ("log.item_features()", "failed: The data set has no table of items"),
    ],
)
def test_a_failure_names_the_user_and_the_code(demo, value, expected):
    write_metric("bad.py", value)
    error = demo("evaluate -m pop --metric bad.py:METRIC", code=1).stderr
    assert re.search(rf"bad.py:METRIC for user '\w+' at K=5 {expected}", error)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("evaluate --metric first.py:OTHER", "did you mean first.py:METRIC?"),
        ("evaluate --metric first.py", "write FILE.py:NAME"),
        ("evaluate --metric recent.py:MODEL", "has no metric called MODEL"),
        ("evaluate --metric recall.py:METRIC", "another name"),
        ("evaluate --metric first.py:METRIC,twin.py:METRIC", "Two metrics"),
        ("tune --metric first.py:METRIC", "first.py:METRIC@5"),
    ],
)
def test_a_bad_name_gets_its_remedy(lab, flags, remedy):
    write_metric("first.py", 1)
    write_metric("recall.py", 1)
    write_metric("twin.py", 2, "name='first'")
    assert remedy in lab(flags, code=2).stderr


def test_workers_are_sent_each_version_of_the_code(demo, tmp_path):
    line = f"{SEARCH} --metric first.py:METRIC@5"
    Path("first.py").write_text(FIRST)
    local = Toccf(shutil.copytree(demo.workdir, tmp_path / "local"))
    (tmp_path / "site").mkdir()
    with ExitStack() as stack:
        site = Site(stack, tmp_path / "site")
        site.wait_for_workers(site.add_worker("worker"))
        local(line)
        demo(line, "--scheduler", site.address)
        assert demo.results("tuning.csv") == local.results("tuning.csv")
        write_metric("first.py", "1 / 0")
        error = demo(line, "--scheduler", site.address, code=1).stderr
    assert re.search(r'for user (.*\n)*.*first.py", line 3(.*\n)*ZeroDivisionError', error)


def test_a_figure_has_room_for_values_below_zero():
    chart = Lines("", "K", "loss", [1, 2], ["1", "2"], [Series("pop", [-3.0, -1.0])])
    bottom, top = drawing.draw(chart).axes[0].get_ylim()
    assert bottom < -3 < -1 < top


def test_diversity_is_the_mean_distance_and_follows_the_table(toccf, tmp_path):
    boutique.write(tmp_path / "orders.csv", boutique.orders(), ("user", "item", "time"))

    def tuned(products):
        boutique.write(tmp_path / "products.csv", products)
        toccf("prepare shop --from orders.csv --catalog products.csv")
        toccf("tune -m trending --metric diversity@5")
        return values(toccf.results("tuning.csv", "shop"), "diversity")

    before = tuned(boutique.products()[20:])
    view = open_folder("shop", toccf.workdir / "shop").view("train")
    vectors = item_vectors(view, len(view.candidate_ids)).as_matrix().toarray()
    random = np.random.default_rng(0)
    lists = np.array([random.permutation(len(vectors))[:6] for _ in range(70)])
    lists[np.arange(6) >= np.arange(70)[:, None] % 7] = -1
    assert not vectors[lists[lists >= 0]].any(axis=1).all()
    for k, found in zip([2, 9], intra_list_diversity(lists, view, [2, 9]), strict=True):
        described = [[vectors[i] for i in row[:k] if i >= 0 and vectors[i].any()] for row in lists]
        naive = [np.mean([1 - a @ b for a, b in combinations(v, 2)] or [0]) for v in described]
        assert found == pytest.approx(naive, abs=1e-6)
    assert not set(before) & set(tuned(boutique.products()))


def test_diversity_without_features_is_refused(demo):
    assert "--catalog FILE" in demo("evaluate -m pop --metric diversity", code=2).stderr
