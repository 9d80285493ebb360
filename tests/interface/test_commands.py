import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import COMMAND, SMALL_DEMO, csv_rows

from toccf_cli import __version__
from toccf_cli.cli.main import toccf as group

DEFAULT_MODELS = ["pop", "trending", "icf-jaccard", "icf-cosine", "bpr", "fism", "tsl"]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_the_papers_three_commands_run_from_a_shell_script(tmp_path):
    rng = np.random.default_rng(0)
    rows = zip(rng.integers(1, 120, 2500), rng.zipf(1.3, 2500) % 60, strict=True)
    lines = (
        f"{u}::{i}::{rng.choice([3, 4.5, 5])}::{10**9 + 9000 * n}\n"
        for n, (u, i) in enumerate(rows)
    )
    (tmp_path / "ratings.dat").write_text("".join(lines))
    script = """
        set -e
        "$@" prepare ml10m --from ratings.dat
        "$@" tune --grid alpha,T
        "$@" evaluate > table.txt
    """
    environment = {k: v for k, v in os.environ.items() if k != "TOCCF_WORKDIR"}
    subprocess.run(["sh", "-c", script, "sh", *COMMAND], cwd=tmp_path, env=environment, check=True)
    results = tmp_path / "toccf-work" / "ml10m" / "results"
    tuning = csv_rows((results / "tuning.csv").read_text())
    assert len(tuning) == 27
    assert [row["model"] for row in tuning if row["best"] == "true"] == ["bpr", "fism", "tsl"]
    table = (tmp_path / "table.txt").read_text()
    assert [line.split()[0] for line in table.splitlines()[3:10]] == DEFAULT_MODELS
    assert "published" not in table  # these are not the paper's rows


def test_run_ends_in_a_table_and_a_report_and_keeps_prepared_data(toccf):
    toccf(SMALL_DEMO)
    manifest = (toccf.workdir / "demo" / "data" / "manifest.json").read_bytes()
    result = toccf("run demo --set T=2")
    assert all(model in result.stdout for model in [*DEFAULT_MODELS, "synthetic"])
    assert "synthetic" in (toccf.workdir / "demo" / "results" / "report.html").read_text()
    assert (toccf.workdir / "demo" / "data" / "manifest.json").read_bytes() == manifest


def test_train_never_picks_up_tuned_values_unless_final(toccf):
    toccf(SMALL_DEMO)
    toccf("tune -m tsl --values alpha=0.05 --set T=2")
    toccf("train -m tsl --final")
    toccf("train -m tsl --set T=3")
    final, trained = (
        json.loads((toccf.workdir / "demo" / kind / "tsl" / "manifest.json").read_text())["params"]
        for kind in ("final", "models")
    )
    assert (final["alpha"], final["T"]) == (0.05, 2)
    assert (trained["alpha"], trained["T"]) == (0.01, 3)


def test_commands_use_the_data_set_prepared_last_and_say_so(toccf):
    toccf(SMALL_DEMO)
    toccf(SMALL_DEMO, "--as", "other", "--seed", 1)
    assert "Data set: other" in toccf("train -m pop").stderr
    toccf(SMALL_DEMO)
    assert "Data set: demo" in toccf("train -m pop").stderr
    assert "Data set: other" in toccf("train -m pop -d other").stderr


@pytest.mark.parametrize(
    "line", ["train", "tune", "evaluate", "report", "backtest", "recommend", "datasets"]
)
def test_a_command_before_prepare_says_what_to_run(toccf, line):
    assert "toccf prepare" in toccf(line, code=1).stderr


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("train -m tls", 2, ["tls", "tsl"]),
        ("train -m tsl --set aplha=0.1", 2, ["aplha", "alpha"]),
        ("train -m pop --set alpha=0.1", 2, ["alpha", "pop"]),
        ("train -m tsl --set alpha", 2, ["KEY=VALUE"]),
        ("train -m tsl --set alpha=-1", 2, ["alpha", "-1"]),
        ("train -m tsl --set alpha=nan", 2, ["alpha"]),
        ("train -m tsl --set T=1.5", 2, ["T", "integer"]),
        ("train -m tsl --set gamma=50 --set T=20", 1, ["diverged in epoch", "gamma"]),
        ("train -m blend", 1, ["toccf tune -m blend"]),
        ("train -d nothing", 1, ["nothing", "demo"]),
        ("train -d ../demo", 2, ["slash"]),
        ("train -c nothing.yaml", 2, ["nothing.yaml"]),
        ("tune --grid aplha", 2, ["aplha", "alpha"]),
        ("tune -m tsl --values d=0,4", 2, ["d is 0"]),
        ("tune --workers 0", 2, ["workers"]),
        ("tune -m blend --values components=tsl", 2, ["no axis"]),
        ("evaluate -m bpr", 1, ["toccf tune -m bpr"]),
        ("evaluate -k 0", 2, ["k"]),
        ("run -d demo --from nothing.csv", 2, ["-d", "as it is"]),
        ("tune -m blend --set T=2", 2, ["components", "config"]),
        ("prepare demo --as ../out", 2, ["slash"]),
        ("prepare shop --from nothing.csv --as demo", 1, ["nothing.csv"]),
    ],
)
def test_bad_input_is_one_sentence_and_leaves_earlier_results(toccf, line, code, words):
    toccf(SMALL_DEMO)
    toccf("train -m tsl --set T=2")
    toccf("evaluate -m tsl")
    kept = [toccf.workdir / "demo" / part for part in ("data", "models", "results")]
    before = [files_of(folder) for folder in kept]
    result = toccf(line, code=code)
    message = result.stderr.splitlines()[-1]
    assert message.startswith("Error: ")
    assert all(word in message for word in words), message
    assert result.stdout == ""
    assert [files_of(folder) for folder in kept] == before


@pytest.mark.parametrize("name", group.commands)
def test_every_command_has_an_example_and_the_common_flags(toccf, name):
    text = toccf(name, "--help").stdout
    assert all(word in text for word in (f"toccf {name}", "Examples:", "--config", "--workdir"))


def test_version(toccf):
    assert __version__ in toccf("--version").stdout


def test_the_shell_completes_commands_and_flags():
    def offers(line):
        request = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        environment = os.environ | request | {"_TOCCF_COMPLETE": "bash_complete"}
        done = subprocess.run(COMMAND, env=environment, capture_output=True, text=True, check=True)
        return [offer.split(",")[1] for offer in done.stdout.split()]

    assert offers("toccf ev") == ["evaluate"]
    assert offers("toccf tune --sch") == ["--scheduler"]


@pytest.mark.parametrize(
    ("source", "flags", "train_pairs"),
    [
        ("ml-latest-small/ratings.csv", "--rating-above 4", 13_690),
        ("movietweetings/ratings.dat", "--rating-above 7", 42_504),
        ("online-retail/orders.csv.gz", "--rating Quantity --rating-above 0", 169_976),
    ],
)
def test_the_experiment_runs_on_a_real_log(toccf, real_data, source, flags, train_pairs):
    flags += " --split paper --repeats drop" + "".join(f" -m {name}" for name in DEFAULT_MODELS)
    rows = toccf.rows(f"run log {flags} --values T=20 --format csv --from", real_data / source)
    manifest = json.loads(Path(toccf.workdir, "log", "data", "manifest.json").read_text())
    assert manifest["parts"]["train"]["pairs"] == train_pairs
    overall = [r for r in rows if (r["group"], r["metric"], r["k"]) == ("all", "ndcg", "5")]
    assert [row["model"] for row in overall] == DEFAULT_MODELS
    assert len({row["users"] for row in overall}) == 1
    ndcg = {row["model"]: float(row["value"]) for row in overall}
    assert ndcg["trending"] > ndcg["pop"] > 0.02


def test_a_bare_final_covers_every_fit_so_the_winner_is_served(toccf):
    toccf(SMALL_DEMO)
    toccf("tune -m ease -m pop")
    toccf("train --final -m pop")
    assert "ease is better on valid" in toccf("recommend --cold").stderr
    toccf("train --final --set T=2")
    notes = toccf("recommend --cold").stderr
    assert "Using ease (synthetic data): the final model" in notes
    assert "Warning" not in notes


def test_a_stale_variant_is_not_served_with_its_kinds_defaults(toccf):
    Path("c.yaml").write_text("models: {fast: {kind: trending, half_life: 0.5}}")
    toccf(SMALL_DEMO)
    toccf("train -c c.yaml")
    toccf(SMALL_DEMO, "--seed", 1)
    assert "half_life=0.5" in toccf("recommend -m fast --cold").stderr


def test_a_backtest_owes_nothing_to_an_earlier_one(toccf):
    toccf(SMALL_DEMO)
    line = "backtest --folds 2 -m trending -m rp3beta --values beta=0.3 --format csv"
    first = toccf.rows(line)
    toccf("backtest --folds 2 -m trending --set half_life=1000")
    assert toccf.rows(line) == first


@pytest.mark.parametrize(
    ("entry", "flags", "expected"),
    [
        ("decay: none, power: 0.5", "scale=9", ("exponential", 9, 0.5)),
        ("decay: window, scale: 9", "scale=3", ("window", 3, 0.5)),
        ("decay: exponential, scale: 9", "scale=none", ("none", None, 0.5)),
        ("decay: exponential, scale: 9", "power=2", ("power", 9, 2)),
        ("decay: power, power: 2", "decay=window", ("window", 30, 0.5)),
    ],
)
def test_a_flag_on_time_weights_always_takes_effect(toccf, entry, flags, expected):
    Path("c.yaml").write_text(f"models: {{ease: {{{entry}}}}}")
    toccf(SMALL_DEMO)
    toccf(f"train -c c.yaml --set {flags}")
    manifest = json.loads((toccf.workdir / "demo/models/ease/manifest.json").read_text())
    assert tuple(manifest["params"][key] for key in ("decay", "scale", "power")) == expected


def test_run_scores_a_model_that_lacks_the_named_axis_and_tsl_can_lose_its_decay(toccf):
    toccf(SMALL_DEMO)
    rows = toccf.rows("run demo -m tsl -m ease --values T=2,3 --set scale=none --format csv")
    assert {(row["model"], json.loads(row["params"])["decay"]) for row in rows} == {
        ("tsl", "none"),
        ("ease", "none"),
    }


def test_a_history_with_its_own_header_is_not_read_by_the_logs_positions(toccf):
    rows = "".join(f"{1700000000 + n},i{n % 11},{1 + n % 5},u{n % 7}\n" for n in range(70))
    Path("log.csv").write_text(rows)
    toccf("prepare shop --from log.csv --time 1 --item 2 --rating 3 --user 4 --rating-above 2")
    toccf("train -m ease --final")
    lists = []
    for text in (
        "user,item\nnew,i1\nnew,i2\n",
        "user,item,quantity\nnew,i1,1\nnew,i2,3\n",
        "item,user,rating\ni1,new,5\ni2,new,5\ni3,new,1\n",
    ):
        Path("basket.csv").write_text(text)
        lists.append(toccf.rows("recommend --history basket.csv"))
    assert lists[0] == lists[1] == lists[2]
    assert len(lists[0]) == 9
