"""What the tuning tests compare and wait for."""

import hashlib
import json
import time
from pathlib import Path

WATCHING = Path(__file__).with_name("watching.py")
PATIENCE = 300  # seconds; reached only by a test that has already failed


def products(toccf, dataset="demo"):
    """A digest of each model's arrays and of the two tables."""
    folder = toccf.workdir / dataset
    paths = [*folder.glob("models/[!.]*/*.npz"), *folder.glob("results/tuning.csv")]
    assert paths
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in [*paths, *folder.glob("results/metrics.csv")]
    }


def manifest(toccf, model, dataset="demo"):
    return json.loads((toccf.workdir / dataset / "models" / model / "manifest.json").read_text())


def tried(toccf, *axes):
    """The values of `axes` in each row of tuning.csv."""
    rows = toccf.results("tuning.csv")
    return [tuple(json.loads(row["params"])[axis] for axis in axes) for row in rows]


def logged(path):
    """The complete lines of a log that its writer may still be adding to."""
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def epochs(work):
    return sum(entry["to"] - entry["from"] for entry in work)


def scratch_files(toccf):
    return [*toccf.workdir.rglob(".tmp-*"), *toccf.workdir.rglob(".previous-*")]


def wait_for(condition, *processes):
    """Return what `condition` gives once it is true. The processes must stay alive meanwhile."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        for process in processes:
            assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def finish(process):
    """Its exit code and stderr."""
    _, errors = process.communicate(timeout=PATIENCE)
    assert "Traceback" not in errors, errors
    assert "toccf has a fault" not in errors, errors
    return process.returncode, errors
