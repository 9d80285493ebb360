import html
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from builders import interactions, task
from matplotlib import style
from report.samples import HOSTILE, compare, folds, held_out, hostile, ranked, standard, trial

from toccf_cli.errors import UsageError
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.report import drawing, figures
from toccf_cli.report import html as report_page
from toccf_cli.report.backtest_tables import BacktestTables
from toccf_cli.report.breakdowns import differences_table
from toccf_cli.report.charts import Lines, Series
from toccf_cli.report.heatmaps import tuning_grids
from toccf_cli.report.html import Options, Section, figure_stem, write_report
from toccf_cli.report.parameter_curves import parameter_curves
from toccf_cli.report.refresh_record import refresh_chart
from toccf_cli.store.prepared_data import read_timeline

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
BROWSER = next(filter(None, map(shutil.which, BROWSERS)), None)
FIGURES = ("ndcg-by-k", "timeline", "warm-cold", "tuning", "days-since-cut", "backtest")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Everything that a report can hold, with hostile text wherever a user's can be."""
    evaluation = hostile()
    trials = [trial(HOSTILE[3], 0.1, **{HOSTILE[3]: value}) for value in HOSTILE]
    path = tmp_path_factory.mktemp("work") / "results" / "report.html"
    write_report(path, [Section(evaluation, trials, HOSTILE, [folds(evaluation, evaluation)])])
    return path


def test_figures_are_saved_beside_the_page_whatever_the_data_sets_name(report):
    files = [path for path in report.parents[1].rglob("*.p*") if path.is_file()]
    assert {path.parent for path in files} == {report.parent / "figures"}
    for name in FIGURES:
        for suffix, magic in (("pdf", b"%PDF"), ("png", b"\x89PNG")):
            (file,) = (path for path in files if path.name.endswith(f"-{name}.{suffix}"))
            assert file.read_bytes().startswith(magic)


def test_the_page_refers_to_nothing_outside_itself(report):
    page = report.read_text("utf-8")
    links = re.findall(r'(?:src|href)="([^"]*)', page)
    assert sum(link.startswith("data:image/svg") for link in links) == len(FIGURES)
    assert all(link.startswith("data:") or f'id="{link[1:]}"' in page for link in links)
    assert "<script" not in page
    assert "<b>" not in page


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")
def test_a_browser_shows_the_figures_and_hostile_names_as_text(report, tmp_path):
    # The page forbids scripts, so the probe goes into a copy without that rule.
    probe = """<script>onload = () => document.body.dataset.shown =
        [...document.images].filter(image => image.naturalWidth).length</script>"""
    page = re.sub(r"<meta http-equiv[^>]*>", "", report.read_text("utf-8"))
    (tmp_path / "page.html").write_text(page.replace("</head>", probe + "</head>"), "utf-8")
    command = [
        *(BROWSER, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.name == "posix" and os.geteuid() == 0),
        *("--dump-dom", (tmp_path / "page.html").as_uri()),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    assert f'data-shown="{len(FIGURES)}"' in dom
    assert "toccf report</title>" in dom
    names = map(html.unescape, re.findall(r'<th scope="row">([^<]*)</th>', dom))
    assert list(names)[: len(HOSTILE)] == HOSTILE


def test_equal_runs_give_equal_files_even_with_next_to_nothing_to_show(tmp_path):
    def files(folder):
        user = held_out(warm=0, cold=1)
        timeline = {"edges": ["2022-01-01T00:00:00Z"] * 2, "counts": {"train": [1], "test": [1]}}
        nothing = Ranked("als", "lists", np.full((1, 1, 1), -1, np.int32))
        evaluation = compare([nothing], user, "v1.0", timeline=timeline)
        write_report(folder / "report.html", [Section(evaluation, [], [])])
        return {path.name: path.read_bytes() for path in folder.rglob("*.*")}

    first = files(tmp_path / "a")
    assert {"report.html", "v1.0-ndcg-by-k.pdf", "v1.0-warm-cold.png"} < first.keys()
    with style.context("dark_background"):  # as a user's own Matplotlib settings would
        assert files(tmp_path / "b") == first


def test_the_backtest_figure_keeps_a_dotted_name(tmp_path):
    drawing.save(BacktestTables(folds(standard()), [], ["map"], [10]).curve(), tmp_path / "v1.0")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["v1.0.pdf", "v1.0.png"]


def test_fifteen_level_lines_get_labels_that_stay_text_and_apart():
    names = ["_hidden", "$x$", *(f"model {n}" for n in range(13))]
    chart = Lines("t", "K", "y", [1, 2], ["1", "2"], [Series(name, [0.1, 0.1]) for name in names])
    with style.context(["default", drawing.STYLE]):
        figure = drawing.draw(chart)
        figure.draw_without_rendering()
    labels = [text for text in figure.axes[0].texts if text.get_text()]
    assert [label.get_text() for label in labels] == names
    assert not any(label.get_parse_math() for label in labels)
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_the_curve_passes_through_the_tables_values():
    evaluation = standard(3)
    chart = figures.accuracy_by_k(evaluation)
    assert chart.x == list(range(1, 16))
    for series, model in zip(chart.series, evaluation.models, strict=True):
        assert series.values[9] == pytest.approx(
            evaluation.summary.value(model.name, ("all", "ndcg", 10))
        )


def test_a_curve_ends_where_another_tools_lists_do():
    users = held_out()
    pop = ranked("pop", users, 0)
    short = Ranked("als", "lists", pop.lists[:, :, :10])
    whole, cut = figures.accuracy_by_k(compare([pop, short], users)).series
    assert cut.values == [*whole.values[:10], *[None] * 5]


def test_a_model_looks_the_same_in_a_figure_that_lacks_others():
    def look(names):
        chart = Lines("t", "K", "y", [1], ["1"], [Series(name, [0.1]) for name in names])
        line = drawing.draw(chart, ["pop", "bpr", "tsl"]).axes[0].lines[names.index("tsl")]
        return line.get_color(), line.get_marker()

    assert look(["tsl"]) == look(["pop", "bpr", "tsl"])


def test_a_variant_of_a_model_has_its_colour_and_another_line():
    series = [Series("tsl", [0.1]), Series("tsl, fresh", [0.2], variant_of="tsl")]
    chart = Lines("t", "K", "y", [1], ["1"], series)
    plain, fresh = drawing.draw(chart, ["pop", "tsl"]).axes[0].lines[:2]
    assert plain.get_color() == fresh.get_color()
    assert plain.get_linestyle() != fresh.get_linestyle()


def test_the_timeline_gives_a_rate_per_whole_unit_of_time():
    chart = figures.timeline(standard())  # its first bin is 31 days wide
    assert chart.y_label == "Events per week"
    assert chart.rates["train"][0] == pytest.approx(3600 * 7 / 31)


def test_ageing_follows_each_pairs_own_date():
    train = interactions([[0, 1]])
    users = task(train, [[0, 1]] * 200, [-1] * 200, days=[[2, 30]] * 200)
    users.truth.times[:2] += 1  # so that the median is not the earliest time
    users.truth.times[0] = users.truth.times[3]
    first_only = Ranked("m", "pop", np.zeros((1, 200, 1), np.int32))
    chart = figures.hits_since_cut(compare([first_only], users), 5)
    assert chart.ticks == ["2\N{EN DASH}30", "30\N{EN DASH}30"]
    assert chart.series[0].values == [1, 1 / 201]


def test_ageing_is_left_out_where_the_parts_overlap_in_time():
    users = held_out()
    late = replace(users, train=replace(users.train, times=users.train.times * 2))
    assert figures.hits_since_cut(compare([ranked("pop", late, 0)], late), 5) is None


def test_warm_and_cold_shares_add_up_to_each_difference():
    for row in differences_table(standard().summary, "ndcg", 5).blocks[0].rows:
        whole, warm, cold = (float(row.cells[index].text) for index in (1, -2, -1))
        assert warm + cold == pytest.approx(whole, abs=1.6e-4)


def test_a_tuning_grid_shows_scores_failures_and_the_choice():
    trials = [
        trial("tsl", 0.2, alpha=0.1, T=100, d=20, best=True),
        trial("tsl", 0.1, alpha=0.01, T=100, d=20),
        trial("tsl", None, "diverged", alpha=0.01, T=500, d=20),
        trial("pop", 0.1, best=True),
    ]
    (grid,) = tuning_grids(standard(), trials).panels
    assert grid[1:5] == ("alpha", ["0.01", "0.1"], "T", ["100", "500"])
    assert (grid.cells, grid.chosen) == ({(1, 0): 0.2, (0, 0): 0.1, (0, 1): "diverged"}, (1, 0))


def test_a_continuous_search_is_binned_and_shows_each_bins_best():
    (grid,) = tuning_grids(
        standard(), [trial("tsl", n / 100, alpha=n / 10) for n in range(50)]
    ).panels
    assert grid.rows == ["≥0", "≥1", "≥2", "≥3", "≥4"]
    assert [grid.cells[row, 0] for row in range(5)] == [0.09, 0.19, 0.29, 0.39, 0.49]


def test_a_tuning_grid_has_the_searched_axes_and_not_those_that_follow_them():
    users = held_out()
    ease = compare([ranked("ease", users, 0.5, tuned=("regularization", "scale"))], users)
    trials = [
        trial("ease", 0.1, decay="exponential" if scale else "none", scale=scale, regularization=r)
        for scale in (None, 27.0, 9.0)
        for r in (10.0, 100.0)
    ]
    (grid,) = tuning_grids(ease, trials).panels
    assert grid[1:5] == ("scale", ["9", "27", "none"], "regularization", ["10", "100"])


def test_a_curve_holds_the_other_parameters_at_their_chosen_values():
    scores = {(0.1, 100): 0.3, (0.01, 100): 0.1, (0.1, 500): 0.2, (0.01, 500): 0.25}
    trials = [trial("tsl", v, best=v == 0.3, alpha=a, T=t) for (a, t), v in scores.items()]
    trials.append(trial("tsl", None, "diverged", alpha=1.0, T=100))
    chart = parameter_curves(standard(), trials, "alpha")
    assert chart.ticks == ["0.01", "0.1"]
    assert chart.curves == [("tsl", [(0, 0.1), (1, 0.3)], True, (1, 0.3), (), ())]
    assert parameter_curves(standard(), trials, "d") is None


def test_a_random_search_gives_points_that_no_line_joins():
    trials = [trial("tsl", n / 100, alpha=2.0**-n, T=n) for n in range(20)]
    chart = parameter_curves(standard(), trials, "alpha")
    assert (chart.log, chart.ticks, chart.curves[0].joined) == (True, [], False)
    (points,) = drawing.draw(chart).axes[0].lines
    assert list(points.get_xdata()) == sorted(t["params"]["alpha"] for t in trials)


def test_a_curve_that_was_not_searched_names_those_that_were(tmp_path):
    section = Section(standard(), [trial("tsl", 0.1, alpha=a) for a in (0.1, 1.0)], [])
    with pytest.raises(UsageError, match="choose from alpha"):
        write_report(tmp_path / "report.html", [section], Options(curves=["d"]))


@pytest.mark.parametrize("name", ["я" * 45, "я" * 60, "%" * 120, "模" * 40, "a b" * 40])
def test_every_legal_name_gives_figures_a_legal_name(tmp_path, name):
    for figure in ("days-since-cut", "tuning", "curve-" + "λ" * 200):
        (tmp_path / f"{figure_stem(name, figure)}.png").touch()
    assert len(list(tmp_path.iterdir())) == 3
    assert figure_stem("a b", "tuning") == "a%20b-tuning"


def page_text(tmp_path, monkeypatch, sections, **options):
    """The report's words, and the charts that it would draw."""
    charts = {}

    def note(chart, stem, models, footnote):
        charts[stem.name] = chart, footnote
        return b""

    monkeypatch.setattr(report_page, "save", note)
    write_report(tmp_path / "report.html", sections, Options(**options))
    body = (tmp_path / "report.html").read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", body)).split()), charts


def test_the_report_follows_the_metrics_and_the_baseline_asked_for(tmp_path, monkeypatch):
    sections = [Section(standard(baseline="pop", metrics=["gini", "tail-recall"]), [], [])]
    text, charts = page_text(tmp_path, monkeypatch, sections)
    assert "has the highest Tail recall@5" in text
    assert "Gini@5 Tail recall@5 Tail recall@5 95% CI" in text
    assert "Precision" not in text
    assert not re.search("beats? trending", text)
    assert {"shop-ndcg-by-k", "shop-tail-recall-by-k"} < charts.keys()


def test_a_report_of_several_data_sets_opens_with_one_table(tmp_path, monkeypatch):
    sections = [
        Section(standard(dataset=name, metrics=["ndcg"]), [], []) for name in ("shop", "films")
    ]
    text, _ = page_text(tmp_path, monkeypatch, sections, caption="Ours.")
    assert re.match(r"Top-N .* films Ours\. shop ?films model NDCG@5 NDCG@5 pop ", text)
    assert text.index(" gain +") < text.index("has the highest")


def test_figures_without_titles_still_say_that_data_is_synthetic(tmp_path, monkeypatch):
    sections = [Section(standard(synthetic=True), [], [])]
    _, charts = page_text(tmp_path, monkeypatch, sections, titles=False)
    assert {(chart.title, note) for chart, note in charts.values()} == {("", "Synthetic data")}
    assert not drawing.draw(charts["shop-warm-cold"][0]).get_suptitle()


@pytest.mark.parametrize(
    ("options", "true", "false"),
    [
        ({"split": "chronological", "horizon": "7d"}, "periods of 7d", "separate files"),
        ({"split": "next-item"}, "last event in the period", "Every list is made once"),
        ({"split": "last-out", "valid_as": "history"}, "joins the users' histories", "refitted"),
        ({"split": "last-out", "ties": "file"}, "in the file's order", "--ties hash"),
        ({"split": "paper", "valid_as": "refit"}, "refit lets the future leak", "train alone"),
        ({"split": "paper"}, "valid is in no user's history", "future leak"),
    ],
)
def test_the_words_on_the_split_follow_its_options(tmp_path, monkeypatch, options, true, false):
    text, _ = page_text(tmp_path, monkeypatch, [Section(standard(options=options), [], [])])
    assert true in text
    assert false not in text


def test_every_leak_stands_beside_the_finding(tmp_path, monkeypatch):
    evaluation = standard(options={"split": "last-out", "core": 5})
    text, _ = page_text(tmp_path, monkeypatch, [Section(evaluation, [], [])])
    assert "lets the future leak. --core 5 looks at the future." in text


def test_the_chart_of_refreshes_takes_a_metric_that_the_latest_one_has():
    row = {"rules": "", "group": "all", "model": "pop", "k": 5, "value": 0.5}
    scored = [("2024-01-01", "ndcg"), ("2024-01-01", "value"), ("2024-01-08", "ndcg")]
    record = [row | {"until": until, "metric": metric} for until, metric in scored]
    assert refresh_chart("shop", record, "value", 5).y_label == "NDCG@5"


def test_repeat_and_new_are_shown_just_where_repeats_are_kept(tmp_path, monkeypatch):
    train = interactions([[0, 1], [2, 3]])
    users = task(train, [[0, 2], [0]], [0, 1], keep_repeats=True)
    own = Ranked("own", "buy-again", np.array([[[0, 1], [2, 3]]], np.int32))
    text, _ = page_text(tmp_path, monkeypatch, [Section(compare([own], users), [], [])])
    assert "New recall@5 own 1.0000 1.0000 0.0000 users 2 1 2" in text
    assert "100% of what own lists for a warm user is already in" in text
    text, _ = page_text(tmp_path, monkeypatch, [Section(standard(), [], [])])
    assert "Repeat" not in text


def test_ageing_counts_a_repeated_pair_when_it_first_came(toccf, tmp_path):
    """Each user takes a staple throughout the test period, and one other item in its middle."""
    days = {"staple": ["01-01", "02-01", "02-28"], "other": ["02-14"]}
    lines = [f"u{u},{item},2024-{day}" for u in range(200) for item in days for day in days[item]]
    lines.append("early,other,2024-01-01")
    (tmp_path / "log.csv").write_text("\n".join(["user,item,time", *lines, "u0,late,2024-02-29"]))
    toccf("prepare shop --from log.csv --repeats keep --split chronological --test-from 2024-01-02")
    users = read_timeline(toccf.workdir / "shop" / "data").split_task("test")
    staple = users.train.item_ids.tolist().index("staple")
    own = Ranked("own", "buy-again", np.full((1, 200, 1), staple, np.int32))
    assert figures.hits_since_cut(compare([own], users), 5).series[0].values == [1, 0]
