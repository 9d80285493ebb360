"""Of what format 1 stored, just what a fault touched is stale. `faults-1` never changes either.

It holds a tuned, scored and final `trending` on four synthetic logs.
"""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def stored(toccf):
    shutil.copytree(Path(__file__).with_name("faults-1"), Path.cwd(), dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("dataset", "fit", "final"),
    [
        ("repeats", "stale", "yes"),  # chronological, with repeats dropped from `valid`
        ("window", "tuned", "stale"),
        ("stray", "tuned", "stale"),  # the stray time is in a held-out part
        ("given", "tuned", "stale"),  # parts from files that overlap in time, and a core
    ],
)
def test_a_fit_is_stale_just_if_a_fault_touched_it(toccf, dataset, fit, final):
    lines = toccf(f"status -d {dataset}").stdout.splitlines()
    (line,) = (line for line in lines if line.startswith("trending"))
    assert line.split()[1:3] == [fit, final]
    assert ("test (stale)" in line) == (fit == "stale")
    for folder in ("models", "final"):
        assert toccf.rows("recommend --cold -m", toccf.workdir / dataset / folder / "trending")

    earlier = [row["value"] for row in toccf.results("metrics.csv", dataset)]
    assert "and ran 0" in toccf(f"tune -d {dataset} -m trending --values half_life=3").stderr
    rows = toccf.rows(f"evaluate -d {dataset} -m trending -k 5 --format csv")
    values = [float(row["value"]) for row in rows]
    assert fit == "stale" or values == pytest.approx(list(map(float, earlier)))
    toccf(f"train -d {dataset} -m trending --final")
    assert "stale" not in toccf(f"status -d {dataset}").stdout.lower()


def test_scores_of_a_wrong_refit_leave_the_table_with_the_next_evaluation(toccf):
    toccf("evaluate -d repeats -m pop")
    assert {row["model"] for row in toccf.results("metrics.csv", "repeats")} == {"pop"}
