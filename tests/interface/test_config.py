import json
from pathlib import Path

import pytest
from commands import ROOT, SMALL_DEMO

from toccf_cli.config.loading import load_config


def fitted(toccf, model):
    return json.loads((toccf.workdir / "demo" / "models" / model / "manifest.json").read_text())


def test_a_flag_beats_the_config_which_beats_the_default(toccf):
    Path("c.yaml").write_text("seed: 3\nmodels:\n  tsl: {T: 2, alpha: 1e-3, d: 4}\n")
    toccf(SMALL_DEMO)
    toccf("train -c c.yaml --set d=6")
    fit = fitted(toccf, "tsl")
    assert [fit["params"][key] for key in ("T", "alpha", "d", "rho")] == [2, 0.001, 6, 3]
    assert fit["seeds"] == [3]
    toccf("train -c c.yaml --seed 0")
    assert fitted(toccf, "tsl")["seeds"] == [0]


def test_data_options_that_were_never_applied_are_pointed_out(toccf):
    Path("c.yaml").write_text("data: {name: demo, split: paper, k_core: 2}")
    toccf(SMALL_DEMO)
    assert "this data.k_core;" in toccf("train -m pop -c c.yaml").stderr
    toccf("prepare -c c.yaml")
    assert "Warning" not in toccf("train -m pop -c c.yaml").stderr


def test_paths_are_relative_to_the_file(toccf):
    Path("study").mkdir()
    rows = "".join(f"u{n % 7},i{n % 11},{1700000000 + n}\n" for n in range(60))
    Path("study/log.csv").write_text(f"user,item,time\n{rows}")
    Path("study/c.yaml").write_text("workdir: out\ndata: {name: shop, from: [log.csv]}\n")
    toccf("prepare -c study/c.yaml")
    assert Path("study/out/shop/data/train.parquet").exists()


@pytest.mark.parametrize("grid", ["[alpha]", "{alpha: auto}"])
def test_an_axis_without_values_takes_the_models_own(toccf, grid):
    Path("c.yaml").write_text(f"models:\n  short: {{kind: bpr, T: 2, grid: {grid}}}\n")
    toccf(SMALL_DEMO)
    toccf("tune -c c.yaml")
    tried = [json.loads(row["params"])["alpha"] for row in toccf.results("tuning.csv")]
    assert tried == [0.001, 0.01, 0.1]
    assert "short" in {row["model"] for row in toccf.rows("evaluate --format csv")}


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("models: {tsl: {aplha: 0.1}}", ["aplha", "alpha"]),
        ("models: {tls: {}}", ["tls", "tsl"]),
        ("models: {wide: {d: 64}}", ["wide", "kind"]),
        ("models: {tsl: {d: 0}}", ["d is 0"]),
        ("models: {tsl: {gamma: 10, alpha: 0.1}}", ["gamma * alpha"]),
        ("models: {tsl: {grid: {aplha: [0.1]}}}", ["aplha", "alpha"]),
        ("models: {tsl: {grid: {alpha: []}}}", ["alpha"]),
        ("tune: {grid: {aplha: [0.1]}}", ["aplha", "alpha"]),
        ("tune: {metric: ndgc@5}", ["ndgc@5", "ndcg"]),
        ("data: {spilt: paper}", ["spilt", "split"]),
        ("data: {from_: log.csv}", ["from_", "from"]),
        ("evalute: {k: 5}", ["evalute", "evaluate"]),
        ("evaluate: {k: [0]}", ["evaluate.k"]),
        ("seed: 1\nseed: 2", ["seed", "twice", "line 2"]),
        ("seed: true", ["seed"]),
        ("models:\n\ttsl: {}", ["line 2"]),
        ("- tsl", ["key: value"]),
        ("seed: !!python/object/apply:os.getpid []", ["YAML"]),
        pytest.param(BOMB, ["aliases"], id="bomb"),
        pytest.param("#" * 300_000, ["256 KiB"], id="huge"),
    ],
)
def test_a_bad_config_is_refused_with_its_file_and_cause(toccf, text, words):
    Path("bad.yaml").write_text(text)
    message = toccf("prepare demo -c bad.yaml", code=2).stderr
    assert message.count("\n") == 1
    assert all(word in message for word in ["bad.yaml", *words]), message
    assert not toccf.workdir.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "c.yaml"
    path.write_text("data:\r\n  name: Müller\r\nevaluate: {on: valid}\r\n", encoding=encoding)
    config = load_config(path)
    assert (config.data[0].name, config.evaluate.on) == ("Müller", "valid")


@pytest.mark.parametrize("name", ["ml10m", "netflix"])
def test_the_papers_configs_state_its_experiment(name):
    config = load_config(ROOT / "configs" / f"{name}.yaml")
    assert (config.data[0].name, config.data[0].rating_above, config.data[0].split) == (
        name,
        4,
        "paper",
    )
    assert config.tune.grid == {"alpha": [0.001, 0.01, 0.1], "T": [100, 500, 1000]}
    assert {"icf-jaccard", "icf-cosine", "bpr", "fism", "tsl"} <= config.models.keys()


def test_the_beauty_config_states_the_published_protocol_and_two_others():
    config = load_config(ROOT / "configs" / "beauty.yaml")
    assert [(data.split, data.ties) for data in config.data[:2]] == [
        ("last-out", "file"),
        ("last-out", "hash"),
    ]
    assert [data.valid_as for data in config.data[:2]] == ["history"] * 2
    assert config.data[2].split == "next-item"
    assert {"tsl", "markov", "tale", "sasrec"} <= config.models.keys()


def test_init_writes_a_valid_config_and_never_overwrites(toccf):
    toccf("init")
    assert load_config(Path("toccf.yaml")).data[0].name == "demo"
    Path("toccf.yaml").write_text("seed: 1")
    assert "exists" in toccf("init", code=1).stderr
    assert Path("toccf.yaml").read_text() == "seed: 1"


@pytest.mark.parametrize("text", ["on", "no", "007", "2024_01", "0x1F", "12:30", "2024-13", "="])
def test_what_only_looks_like_a_number_or_a_switch_is_text(tmp_path, text):
    (tmp_path / "c.yaml").write_text(f"data:\n  name: {text}\n")
    assert load_config(tmp_path / "c.yaml").data[0].name == text


def test_a_path_may_start_with_a_tilde_that_names_no_user(toccf):
    Path("c.yaml").write_text("data: {name: shop, from: ~orders.csv}")
    assert "~orders.csv" in toccf("prepare -c c.yaml", code=1).stderr
