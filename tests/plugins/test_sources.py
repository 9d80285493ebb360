"""Which code runs, and what an edit does."""

import json
import shutil
from pathlib import Path

import pytest
from commands import Toccf
from plugins.examples import FOLLOWS, RECENT, TELLTALE, edit, forget_plugins, ndcg

import toccf_cli


def valid_scores(toccf):
    return [row["value"] for row in toccf.results("tuning.csv")]


@pytest.mark.parametrize("file", ["recent.py", "units_of_time.py"])
@pytest.mark.parametrize("restart", [forget_plugins, lambda: None], ids=["shell", "python"])
def test_an_edit_never_returns_an_old_score(demo, file, restart):
    Path("units_of_time.py").write_text("DAY = 86400\n")
    edit("recent.py", "86400", "min(86400, DAY)")
    edit("recent.py", "import numpy as np", "import numpy as np\nfrom units_of_time import DAY")
    demo("tune -m recent.py:MODEL")
    before = valid_scores(demo)
    restart()
    assert "Reused 3" in demo("tune -m recent.py:MODEL").stderr
    edit(file, "86400", "00864".lstrip("0") + "  ")  # of the same size, within the same second
    restart()
    assert "stale" in demo("status").stdout
    assert "recent" not in ndcg(demo)
    error = demo("evaluate -m recent", code=1).stderr
    assert "another version of its code; run `toccf tune -m recent.py:MODEL`" in error
    assert "no evaluated fit" in demo("recommend -m recent --evaluated", code=1).stderr
    assert "fitted just now" in demo("recommend -m recent.py:MODEL --cold").stderr
    assert "Reused" not in demo("tune -m recent.py:MODEL").stderr
    assert valid_scores(demo) != before


def test_a_moved_project_keeps_its_work_until_it_is_edited(demo, tmp_path, monkeypatch):
    demo("tune -m follows.py:MODEL")
    before = ndcg(demo, "-m follows.py:MODEL")
    shutil.copytree(".", "moved", ignore=shutil.ignore_patterns("moved"))
    monkeypatch.chdir("moved")
    moved = Toccf(tmp_path / "moved/toccf-work")
    forget_plugins()
    assert ndcg(moved, "-m follows.py:MODEL") == before
    edit("follows.py", "0.3", "0.4")
    assert "another version of its code" in moved("evaluate -m follows.py:MODEL", code=1).stderr
    edit("follows.py", "0.4", "0.3")
    assert "and ran 0" in moved("tune -m follows.py:MODEL").stderr


def test_a_refresh_needs_the_code_wherever_it_now_lies(demo):
    demo("train --final -m follows.py:MODEL")
    forget_plugins()
    Path("lib").mkdir()
    edit(shutil.move("follows.py", "lib"), "0.3", "0.3 + 0")
    assert "leave out `-m follows`" in demo("refresh -m follows", code=2).stderr
    demo("refresh -m lib/follows.py:MODEL")
    forget_plugins()
    assert demo.rows("recommend -m lib/follows.py:MODEL --cold --format csv")


def test_parameters_that_are_lists_and_tuples(demo):
    fields = "\n    sizes: tuple[int, ...] = (1, 2)\n    tags: list[str] = ['a']"
    edit("recent.py", "= 30.0", "= 30.0" + fields)
    edit("recent.py", "import numpy", "from __future__ import annotations\nimport numpy")
    demo("tune -m recent.py:MODEL --set sizes=[3,4]")
    forget_plugins()
    assert ndcg(demo, "-m recent.py:MODEL")["recent"] > 0
    assert toccf_cli.train("recent.py:MODEL", final=True)["recent"]["params"]["sizes"] == (3, 4)


def test_a_final_fit_outlives_a_renamed_parameter(demo):
    demo("tune -m recent.py:MODEL")
    edit("recent.py", "days", "span")
    assert "earlier version of the code" in demo("train --final -m recent.py:MODEL").stderr
    assert toccf_cli.load_model("recent").params == {"span": 30.0}


def test_nothing_stored_runs_code_that_was_not_named(demo):
    Path("recent.py").write_text(RECENT + TELLTALE)
    Path("follows.py").write_text(FOLLOWS + TELLTALE)
    both = "-m recent.py:MODEL -m follows.py:MODEL"
    demo(f"tune {both} -m pop")
    demo(f"backtest {both} --folds 2")
    scores = ndcg(demo, both)
    forget_plugins()
    for file in ("recent.py.ran", "follows.py.ran"):
        Path(file).unlink()

    assert ndcg(demo)["recent"] == scores["recent"]
    assert "Left out: follows" in demo("report").stderr
    demo("status")
    demo("recommend -m recent --cold --evaluated")
    assert "Left out, needing -m FILE.py:NAME" in demo("train --final --set T=1").stderr
    folder = shutil.copytree(demo.workdir / "demo/models/follows", Path("served").resolve())
    for line in ("evaluate -m follows", "recommend -m follows", "recommend -m ./served"):
        assert "`-m follows.py:MODEL`" in demo(line, code=1).stderr
    assert "`-m recent.py:MODEL`" in demo("train --final -m recent", code=1).stderr
    with pytest.raises(toccf_cli.ToccfError, match="`code=` for `load_model`"):
        toccf_cli.load_model(folder)
    assert not list(Path().glob("*.ran"))

    demo("recommend -m ./served -m follows.py:MODEL --cold")
    forget_plugins()
    assert toccf_cli.load_model(folder, code="follows.py:MODEL").recommend(cold=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:MODEL", "There is no file"),
        ("recent.py", "write FILE.py:NAME"),
        ("recent.py:model", "did you mean recent.py:MODEL?"),
        ("recent.py:fit", "has no model called fit"),
        ("no_such_module:MODEL", "no module"),
        ("json.absent:MODEL", "no module"),
        ("pop.py:MODEL", "would be called pop"),
        ("recent.py:MODEL -m other/recent.py:MODEL", "would be called recent"),
        ("recent.py:MODEL --set dais=3", "did you mean 'days'?"),
    ],
)
def test_a_bad_name_says_what_to_write(demo, name, message):
    Path("other").mkdir()
    for copy in ("pop.py", "other/recent.py"):
        shutil.copy("recent.py", copy)
    assert message in demo(f"train -m {name}", code=2).stderr


@pytest.mark.parametrize(
    ("old", "place"),
    [("class Params", "<module>"), ("before = np.roll", "fit"), ("last = np.full", "scores")],
)
def test_an_error_shows_the_users_traceback_and_not_ours(demo, old, place):
    (line,) = [line for line in FOLLOWS.splitlines() if line.strip().startswith(old)]
    edit("follows.py", line, f"{line.partition(old)[0]}{{}}['oops']\n{line}")
    error = demo("tune -m follows.py:MODEL", code=1).stderr
    frames = [text for text in error.splitlines() if text.startswith("  File ")]
    number = FOLLOWS.splitlines().index(line) + 1
    assert frames == [f'  File "{Path("follows.py").resolve()}", line {number}, in {place}']
    assert error.endswith("KeyError: 'oops'\n")


@pytest.mark.parametrize("name", ["markov", "tale", "sasrec", "ranker", "near:by"])
def test_a_variant_keeps_a_name_that_it_had_first(demo, name):
    Path("old.yaml").write_text(json.dumps({"models": {name: {"kind": "icf-cosine"}}}))
    demo("train -c old.yaml")
    demo("train -m icf-cosine")
    for flags in ("-c old.yaml", ""):
        scores = ndcg(demo, f"{flags} -m {name} -m icf-cosine")
        assert scores[name] == scores["icf-cosine"]


def test_outside_lists_keep_a_name_that_they_had_first(demo):
    demo("evaluate -m pop --save-lists")
    demo("evaluate --lists sasrec=toccf-work/demo/results/lists/pop.csv")
    scores = ndcg(demo, "-m pop --baseline sasrec")
    assert scores["sasrec"] == scores["pop"]
