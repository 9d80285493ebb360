"""What a fit records, what `status` shows, and the versions of stored files."""

import json
import platform

import numba
import numpy as np
import pytest
from commands import SMALL_DEMO, Toccf
from fitting.observing import manifest, products

from toccf_cli import __version__

SEARCH = "tune -m bpr --values alpha=0.01,0.1 --values T=2,4"


def test_a_fit_records_its_seeds_data_versions_and_cpu(demo):
    demo(f"{SEARCH} --seed 7 --seeds 2")
    fit = manifest(demo, "bpr")
    data = json.loads((demo.workdir / "demo/data/manifest.json").read_text())
    assert (fit["seeds"], fit["fingerprint"]) == ([7, 8], data["fingerprint"])
    assert fit["versions"].items() >= {
        ("python", platform.python_version()),
        ("toccf", __version__),
        ("numpy", np.__version__),
        ("numba", numba.__version__),
    }
    assert fit["cpu"]
    assert fit["grid"] == {"alpha": [0.01, 0.1], "T": [2, 4]}


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("tsl", "--values alpha=1e-5,1e-4 --set T=3 --seed 7 --seeds 2"),
        ("fism", "--values scale=5,50 --set T=3"),
        ("bpr", "--search tpe --trials 2 --set T=3"),
        ("1e3", "--values T=2,3"),
        ("trending", ""),
        ("icf-jaccard", "--grid neighbors"),
        ("ease", ""),
    ],
)
def test_its_config_repeats_it_from_another_folder(toccf, tmp_path, monkeypatch, model, flags):
    random = np.random.default_rng(0)
    events = random.integers((60, 40, 10**7), size=(1500, 3)) + [0, 0, 1_700_000_000]  # noqa: RUF005
    np.savetxt("log.csv", events, "%d", ",", header="user,item,time", comments="")
    (tmp_path / "c.yaml").write_text("models: {'1e3': {kind: ials, d: 4}}")
    toccf("prepare shop --from log.csv --repeats drop --seed 3 --as late")
    toccf(f"tune -c c.yaml -m {model} {flags}")
    config = toccf.workdir / "late" / "models" / model / "config.yaml"

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    again = Toccf(tmp_path / "elsewhere" / "work")
    again("prepare -c", config)
    again("train -c", config)
    repeated, first = products(again, "late"), products(toccf, "late")
    del first["results/tuning.csv"]
    assert repeated == first


def table(toccf, flags=""):
    lines = toccf(f"status {flags}").stdout.splitlines()
    return {words[0]: words[1:] for words in map(str.split, lines) if words}


def test_status_shows_fits_trials_and_results(demo):
    assert "No models yet" in demo("status").stdout
    demo(SEARCH)
    demo("train -m tsl --set T=2")
    demo("train -m tsl --final")
    demo("evaluate -m bpr -m tsl")
    next(demo.workdir.glob("demo/trials/*")).unlink()
    demo("train -m tsl --set T=3")
    shown = table(demo)
    assert shown["demo"][:3] == ["(paper", "split,", "synthetic,"]
    assert shown["bpr"][:5] == ["tuned", "-", "3", "1", "test"]
    size = sum(path.stat().st_size for path in demo.workdir.glob("demo/models/bpr/*"))
    assert shown["bpr"][5:] == [f"{size / 1000:.0f}", "kB"]
    assert shown["tsl"][:6] == ["trained", "yes", "0", "0", "test", "(stale)"]
    assert "Stale:" not in shown


def test_prune_deletes_what_is_stale_and_nothing_else(demo, twin, tmp_path):
    (tmp_path / "lists.csv").write_text(
        "user,rank,item\n" + "".join(f"u{n},1,i{n}\n" for n in range(1, 100))
    )
    demo(f"{SEARCH} --search tpe --trials 2")
    demo("train -m bpr --final")
    demo("evaluate -m bpr --lists theirs=lists.csv")
    for toccf in (demo, twin):
        toccf(f"{SMALL_DEMO} --seed 1")
        toccf("tune -m tsl --values T=2")
    shown = table(demo)
    assert shown["bpr"][:2] == ["stale", "stale"]
    assert "Stale:" in shown

    shown = table(demo, "--prune")
    assert "Deleted" in shown
    assert not {"bpr", "Stale:"} & shown.keys()

    def files(toccf):
        paths = toccf.workdir.rglob("*")
        return {path.relative_to(toccf.workdir) for path in paths if path.is_file()}

    assert files(demo) == files(twin)


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("data/manifest.json", "status"),
        ("trials/*.json", SEARCH),
        ("checkpoints/*.npz", SEARCH),
        ("searches/bpr.json", "status"),
        ("models/bpr/manifest.json", "evaluate -m bpr"),
        ("results/stored/tuning.json", SEARCH),
    ],
)
def test_a_newer_stored_format_is_refused_by_name_and_left_alone(demo, pattern, command):
    demo(SEARCH)
    paths = list((demo.workdir / "demo").glob(pattern))
    for path in paths:
        if path.suffix == ".json":
            path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
        else:
            np.savez(path, format_version=99)
    before = [path.read_bytes() for path in paths]
    error = demo(command, code=1).stderr
    assert any(f"{path} has format version 99" in error for path in paths)
    assert "upgrade toccf" in error
    assert [path.read_bytes() for path in paths] == before
