"""What `prepare` says about a split agrees with `evaluate`, and its advice can be taken."""

import json
import re

import pytest
from workflows.weekly import MONDAY, write

HOUR = 3600


def audit(toccf, flags):
    return json.loads(toccf(f"prepare shop --from log.csv {flags} --format json").stdout)


@pytest.mark.parametrize(
    "flags",
    [
        "--split next-item",
        "--split next-item --repeats keep --k-core 2",
        "--split chronological --valid-as history",
        "--split chronological",
    ],
)
def test_warm_users_are_counted_as_evaluate_counts_them(toccf, tmp_path, flags):
    # Sessions overlap in time, have one to four views, and some start with an item of their own.
    rows = [
        (
            f"s{n}",
            f"only{n}" if n % 7 == step == 0 else f"i{(n + step) % 20}",
            MONDAY + hours * HOUR,
        )
        for n in range(300)
        for step in range(1 + n % 4)
        for hours in [n + 9 * step]
    ]
    write(tmp_path / "log.csv", rows)
    parts = audit(toccf, flags)["parts"]
    for on in ("valid", "test"):
        scored = toccf.rows(f"evaluate -m pop --on {on} --format csv")
        users = {row["group"]: int(row["users"]) for row in scored if row["metric"] == "ndcg"}
        assert (parts[on]["warm_users"], parts[on]["cold_users"]) == (users["warm"], users["cold"])


def test_a_core_that_makes_users_cold_is_named(toccf, tmp_path):
    # The log is a 5-core, but most users have only three events left in `train`.
    rows = [
        (f"u{n}", f"i{step}" if n < 10 else f"j{(n + step) % 20}", MONDAY + (100 * step + n) * HOUR)
        for n in range(60)
        for step in range(8 if n < 10 else 5)
    ]
    write(tmp_path / "log.csv", rows)
    said = " ".join(audit(toccf, "--split last-out --k-core 5")["warnings"])
    assert re.search(r"83% of test users have no history.* With --k-core 5, 71% .* leave it", said)
    assert "--shares" not in said
    # With `valid`, four events are left, so a 4-core spares only the fit that is scored on `test`.
    said = " ".join(audit(toccf, "--split last-out --k-core 4")["warnings"])
    assert re.search(r"83% of valid users have no history.* With --k-core 4", said)
    assert audit(toccf, "--split last-out")["parts"]["test"]["cold_users"] == 0


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--split last-out", []),
        ("--split chronological", ["--shares"]),
        ("--horizon 2d", ["--horizon"]),
        ("--split chronological --test-from 2023-01-09", ["--test-from"]),
    ],
)
def test_advice_on_unseen_items_names_a_flag_that_the_split_takes(toccf, tmp_path, flags, advice):
    write(tmp_path / "log.csv", [(f"u{n % 30}", f"i{n}", MONDAY + n * HOUR) for n in range(300)])
    (warning,) = (each for each in audit(toccf, flags)["warnings"] if "never saw" in each)
    assert re.findall(r"--[\w-]+", warning) == advice
