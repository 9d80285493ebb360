"""A plugin works wherever a built-in one does."""

import html
import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from commands import Toccf
from fitting.test_cluster import Site
from plugins.examples import BARE, FOLLOWS, blocks, edit, forget_plugins, ndcg

import toccf_cli
from toccf_cli.config import model_specs


def reproducing_lines(toccf):
    page = (toccf.workdir / "demo/results/report.html").read_text()
    script = "\n".join(re.findall(r"<pre[^>]*>(.*?)</pre>", page, re.DOTALL))
    return html.unescape(re.sub(r"<[^>]*>", "", script)).strip().splitlines()


def saved(toccf, name):
    return json.loads((toccf.workdir / "demo/models" / name / "manifest.json").read_text())


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdflatex and pdftotext")
def test_the_manuals_example_from_its_file_to_a_compiled_table(lab):
    Path("paper.yaml").write_text(*blocks("yaml"))
    for line in blocks("sh")[0].splitlines():
        command, _, file = line.removeprefix("toccf ").partition(" > ")
        output = lab(command).stdout
        forget_plugins()
    Path(file).write_text(output)
    head = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(head + r"\input{table}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)
    page = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    assert re.search(r"small.*large", page)
    (row,) = [line for line in page.splitlines() if line.strip().startswith("recent")]
    for dataset in ("small", "large"):
        rows = lab.results("metrics.csv", dataset)
        key = ("recent", "all", "ndcg", "5")
        (value,) = [
            r["value"] for r in rows if (r["model"], r["group"], r["metric"], r["k"]) == key
        ]
        assert f"{float(value):.4f}" in row


def test_a_bare_model_gets_seeds_a_grid_and_the_score_of_its_built_in_twin(demo):
    Path("bare.py").write_text(BARE)
    demo("tune -m bare.py:MODEL --values days=0.01,9999 --seeds 2")
    assert len(demo.results("tuning.csv")) == 2
    assert saved(demo, "bare")["seeds"] == [0, 1]
    edit("bare.py", "np.bincount(log.items[recent], minlength=log.n_items)", "log.matrix().sum(0)")
    demo("train -m bare.py:MODEL")
    scores = ndcg(demo, "-m bare.py:MODEL -m pop --baseline bare.py:MODEL")
    assert scores["bare"] == scores["pop"] > 0
    demo("tune -m recent.py:MODEL --seeds 2")
    assert saved(demo, "recent")["seeds"] == [0]
    assert saved(demo, "recent")["grid"] == {"days": [7, 30, 90]}


def test_tpe(demo):
    demo("tune -m follows.py:MODEL --search tpe --trials 3 --values rate=0.1,0.9")
    rates = {json.loads(row["params"])["rate"] for row in demo.results("tuning.csv")}
    assert len(rates) == 3
    demo("tune -m follows.py:MODEL --search tpe")  # its epochs alone


def test_a_configs_paths_start_from_its_folder(demo):
    Path("study").mkdir()
    for file in ("recent.py", "follows.py"):
        shutil.move(file, "study")
    Path("study/c.yaml").write_text(
        "models:\n  week: {kind: 'recent.py:MODEL', days: 7}\n  recent.py:MODEL: {}\n"
        "  blend: {components: ['follows.py:MODEL', week]}\n"
    )
    demo("tune -c study/c.yaml")
    forget_plugins()
    assert ndcg(demo, "-c study/c.yaml").keys() == {"week", "recent", "blend"}
    assert saved(demo, "week")["params"] == {"days": 7}
    forget_plugins()
    demo("train -c", demo.workdir / "demo/models/blend/config.yaml")


@pytest.mark.parametrize("flags", ["--folds 2", "--folds 2 --horizon 10% --periods 1"])
def test_backtests(demo, flags):
    demo(f"backtest -m follows.py:MODEL -m recent.py:MODEL {flags}")
    rows = demo.results("backtest.csv")
    assert len({(r["model"], r["cut"]) for r in rows if r["model"] in ("follows", "recent")}) == 4
    for edited in (False, True):
        forget_plugins()
        demo("report -m trending -c", _naming_follows())
        assert any(line.startswith("toccf backtest") for line in reproducing_lines(demo)) != edited
        edit("recent.py", "86400", "86400 + 1")


def test_as_a_backtests_baseline_it_joins_the_experiment(demo, monkeypatch):
    monkeypatch.setattr(model_specs, "PAPER_EXPERIMENT", ("pop", "trending"))
    Path("c.yaml").write_text("models: {pop: {}}")
    for flags, others in (("", {"pop", "trending"}), ("-c c.yaml", {"pop"})):
        demo(f"backtest --horizon 10% --folds 2 --periods 1 --baseline recent.py:MODEL {flags}")
        tests = demo.results("backtest-significance.csv")
        assert {(row["model"], row["baseline"]) for row in tests} == {(m, "recent") for m in others}


def _naming_follows():
    Path("c.yaml").write_text("models: {follows: {kind: 'follows.py:MODEL'}}")
    return "c.yaml"


def test_a_blend_holds_it_and_goes_stale_with_it(demo):
    edit("recent.py", "minlength=log.n_items)", "minlength=log.n_items) - 50.0")  # no count
    demo("tune -m blend --set components=follows.py:MODEL,recent.py:MODEL")
    parts = {part["name"] for part in saved(demo, "blend")["params"]["parts"]}
    assert parts & {"follows", "recent"}
    forget_plugins()
    assert ndcg(demo, "-m blend -c toccf-work/demo/models/blend/config.yaml")["blend"] > 0
    forget_plugins()
    for name in ("follows.py", "recent.py"):
        edit(name, "import numpy as np", "import numpy as np  # edited")
    assert "another version of its code" in demo("evaluate -m blend", code=1).stderr


def test_lists_for_known_users_and_new_histories(demo):
    demo("tune -m follows.py:MODEL")
    demo("train --final -m follows.py:MODEL")
    forget_plugins()
    first = demo.rows("recommend -m follows.py:MODEL -k 3 --format csv")[0]
    model = toccf_cli.load_model("follows.py:MODEL")
    assert model.final
    assert model.params == saved(demo, "follows")["params"]
    assert model.recommend(first["user"], k=1)[0]["item"] == first["item"]
    new, cold = model.recommend(history={"new": [first["item"]]}), model.recommend(cold=True)
    assert [row["item"] for row in new] != [row["item"] for row in cold]


def test_the_reports_commands_reproduce_it_beside_a_copy_of_the_code(demo, tmp_path, monkeypatch):
    demo("tune -m follows.py:MODEL -m recent.py:MODEL")
    forget_plugins()
    demo("report -m follows.py:MODEL -m recent")
    lines = reproducing_lines(demo)
    assert lines[0].startswith("# This needs the code of")
    assert str(tmp_path) not in "".join(lines)
    forget_plugins()
    shutil.copytree(".", "copy", ignore=shutil.ignore_patterns("toccf-work", "copy"))
    monkeypatch.chdir("copy")
    again = Toccf(tmp_path / "copy/toccf-work")
    for words in (shlex.split(line) for line in lines if line[0] != "#"):
        if words[0] == "printf":
            Path(words[-1]).write_text(words[2])
        else:
            again("", *words[1:])
            forget_plugins()
    assert again.results("metrics.csv") == demo.results("metrics.csv")


def test_a_module_and_an_entry_point(demo, monkeypatch):
    site = Path("site").resolve()
    (site / "ourlab").mkdir(parents=True)
    (site / "ourlab/__init__.py").touch()
    (site / "ourlab/walker.py").write_text(FOLLOWS)
    monkeypatch.syspath_prepend(site)
    demo("train -m ourlab.walker:MODEL -m recent:MODEL")
    forget_plugins()
    assert "-m ourlab.walker:MODEL" in demo("evaluate -m walker", code=1).stderr
    (info := site / "ourlab-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ourlab\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[toccf.models]\nstroll = ourlab.walker:MODEL\n")
    forget_plugins()
    assert "stroll (a bare tune searches T)" in demo("models").stdout
    demo("train -m stroll")
    forget_plugins()
    scores = ndcg(demo)
    assert scores["stroll"] == scores["walker"] > 0
    assert "recent" in scores


def test_a_model_from_a_notebook_is_known_by_what_it_reaches(demo, monkeypatch):
    notebook = {"__name__": "__main__", "SHARE": 0.0}
    cell = BARE.replace("params.days *", "params.days * share() *")
    cell = cell.replace("fit)", "fit, name='mine')") + "def share(): return 1 + SHARE\n"

    def tuned():
        return toccf_cli.tune(notebook["MODEL"])["mine"]["valid_score"]

    def trials():
        return len(list((demo.workdir / "demo/trials").iterdir()))

    exec(cell, notebook)
    first = tuned()
    exec(cell, notebook)
    assert (tuned(), trials()) == (first, 1)
    notebook["SHARE"] = -0.99
    with pytest.raises(toccf_cli.ToccfError, match="another version of its code"):
        toccf_cli.evaluate([notebook["MODEL"]])
    assert tuned() != first
    exec("def share(): return 1", notebook)
    assert (tuned(), trials()) == (first, 3)
    assert len(toccf_cli.recommend(notebook["MODEL"], k=4, cold=True)) == 4


@pytest.mark.parametrize("form", ["", ".toarray()"])
def test_matrices_and_factors_of_any_type_score_as_numpy_does(demo, form):
    seen = {}

    def cooccurrence(params, log, seed):
        matrix = log.matrix().astype(np.int64)
        seen.update(matrix=matrix.toarray(), users=log.user_ids, items=list(log.item_ids))
        return toccf_cli.item_matrix(eval(f"(matrix.T @ matrix){form}"), log)

    def factors(params, log, seed):
        matrix = log.matrix().toarray().astype(float)
        return toccf_cli.UserFactors(matrix, (matrix.T @ matrix).T, [0] * log.n_items)

    for fit in (cooccurrence, factors):
        model = toccf_cli.define_model(toccf_cli.Params, fit, name=fit.__name__)
        toccf_cli.train(model, final=True)
        forget_plugins()
        rows = toccf_cli.recommend(fit.__name__, seen["users"][3])
        expected = seen["matrix"][3] @ seen["matrix"].T @ seen["matrix"]
        assert [r["score"] for r in rows] == [
            expected[seen["items"].index(r["item"])] for r in rows
        ]


def test_workers_need_none_of_the_files(demo, tmp_path):
    Path("settings_of_follows.py").write_text("def step():\n    return 1\n")
    edit("follows.py", "import numpy as np", "import numpy as np\nimport settings_of_follows")
    edit("follows.py", "drawn]), 1)", "drawn]), settings_of_follows.step())")
    line = "tune -m follows.py:MODEL -m blend --set components=follows,recent.py:MODEL --seeds 2"
    local = Toccf(shutil.copytree(demo.workdir, tmp_path / "local"))
    (tmp_path / "site").mkdir()
    with ExitStack() as stack:
        site = Site(stack, tmp_path / "site")
        site.wait_for_workers(site.add_worker("worker"))  # before the folder is on sys.path
        local(line)
        demo(line, "--scheduler", site.address)
        assert demo.results("tuning.csv") == local.results("tuning.csv")
        assert site.log("worker", "kind")
        refitting = "tune -m ranker --set components=recent.py:MODEL"  # at each of its own cuts
        local(refitting)
        demo(refitting, "--scheduler", site.address)
        assert demo.results("tuning.csv") == local.results("tuning.csv")
        edit("settings_of_follows.py", "return 1", "return 1 / 0")
        error = demo(line, "--scheduler", site.address, code=1).stderr
    assert re.search(r'settings_of_follows.py", line 2, in step\n(.*\n)*ZeroDivisionError', error)


@pytest.mark.parametrize("models", ["", "-m blend"])
def test_the_advice_on_a_components_code_works(demo, models):
    demo("tune -m blend --set components=follows.py:MODEL")
    expected = ndcg(demo, "-m blend")["blend"]
    forget_plugins()
    notes = demo(f"evaluate {models}", code=1 if models else 0).stderr
    advice = re.search(r"give `(.*?)`", notes)[1]
    assert ndcg(demo, f"{models} {advice}")["blend"] == expected
    forget_plugins()
    assert demo.rows(f"recommend --cold {models} {advice}")
