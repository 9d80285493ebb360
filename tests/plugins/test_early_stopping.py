"""A model with a patience, whose quality in each epoch the test lays down."""

import json
from pathlib import Path

import pytest

SCRIPTED = """
import numpy as np
import toccf_cli as toccf

# How many of the most popular items it knows, by epoch. Patience runs out before 7.
KNOWN = [0, 1, 0, 5, 1, 5, 50, 50]

class Params(toccf.Params):
    delay: int = 0
    rounds: int = 8

def fit(params, log, seed, epoch, previous):
    with open(__file__ + ".log", "a") as file:
        print(params.delay, len(log.items), epoch, file=file)
    counts = np.bincount(log.items, minlength=log.n_items)
    known = KNOWN[max(epoch - 1 - params.delay, 0)]
    return toccf.Popularity(np.where(counts > np.sort(counts)[-1 - known], counts + 1e3, -counts))

MODEL = toccf.define_model(Params, fit, epochs="rounds", patience=2)
"""


@pytest.fixture
def scripted(demo):
    Path("scripted.py").write_text(SCRIPTED)
    return lambda flags="": demo(f"tune -m scripted.py:MODEL {flags}")


def last_epochs():
    """By delay and size of the log; no epoch of a fit may have run twice."""
    log = Path("scripted.py.log").read_text().splitlines()
    lines = [tuple(map(int, line.split())) for line in log]
    assert len(lines) == len(set(lines))
    return {line[:2]: line[2] for line in sorted(lines)}


def points(toccf):
    return [(json.loads(r["params"]), r["best"] == "true") for r in toccf.results("tuning.csv")]


def test_it_stops_after_its_patience_and_refits_for_the_best_epochs(demo, scripted):
    scripted()
    assert [(p["rounds"], best) for p, best in points(demo)] == [(n, n == 4) for n in range(1, 7)]
    assert list(last_epochs().values()) == [6, 4]  # on `train`, and then with `valid`
    assert "and ran 0" in scripted().stderr
    assert list(last_epochs().values()) == [6, 4]


def test_each_run_of_a_grid_stops_by_itself(demo, scripted):
    scripted("--values delay=0,3")
    rounds = {p["delay"]: p["rounds"] for p, _ in points(demo)}
    assert rounds == {0: 6, 3: 3}


def test_tpe_stops_too(demo, scripted):
    scripted("--search tpe --trials 1 --values delay=0")
    assert points(demo) == [({"delay": 0, "rounds": 4}, True)]
    assert max(last_epochs().values()) == 6


def test_fixed_epochs_are_not_searched(demo, scripted):
    scripted("--set rounds=7")
    assert points(demo) == [({"delay": 0, "rounds": 7}, True)]
