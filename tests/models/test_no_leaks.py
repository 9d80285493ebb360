"""Whatever happens after a cut, every built-in model gives the same lists at that cut.

`last-out` is left out: its training events are later than other users' targets by definition.
"""

from datetime import UTC, datetime
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
from evaluation.logs import START, write_log

from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models.base import Job
from toccf_cli.models.ranker import cuts, forest, trainer
from toccf_cli.models.registry import MODELS
from toccf_cli.models.settings import Setting
from toccf_cli.store.opening import open_folder

HOUR = 3600
BEFORE, AFTER = 600, (400, 900)  # events before the cut, and after it in each of two logs
MIDNIGHT = START // 86_400 * 86_400
CUT = MIDNIGHT + BEFORE * HOUR
PARTS = [{"name": kind, "kind": kind, "cold": 1.0, "warm": 1.0} for kind in ("trending", "rp3beta")]
PARAMS = {
    **{kind: {"T": 2, "d": 8} for kind in ("bpr", "fism", "tsl", "ials")},
    "sasrec": {"T": 1, "d": 4, "layers": 1, "length": 4},
    "blend": {"parts": PARTS},
}
KINDS = [kind for kind in MODELS if kind != "sasrec" or find_spec("torch")]
KINDS = [kind for kind in KINDS if not MODELS[kind].needs_catalog]  # tests/items has those


def day(number):
    """Counted from the cut."""
    return datetime.fromtimestamp(CUT + number * 86_400, UTC).date().isoformat()


# Each split's flags for the two logs, which put the cut of `test` after the same events in both.
SPLITS = {
    "paper": ("--split paper --shares 60/20/20", "--split paper --shares 40/30/30"),
    "chronological": tuple(f"--split chronological --shares {s}" for s in ("45/15/40", "30/10/60")),
    "valid unused": tuple(
        f"--split chronological --valid-as unused --shares {s}" for s in ("60/20/20", "40/10/50")
    ),
    "valid as history": (
        f"--split chronological --valid-as history --valid-from {day(-4)} --test-from {day(0)}",
    )
    * 2,
    "next-item": (f"--split next-item --valid-from {day(-4)} --test-from {day(0)}",) * 2,
    "horizon": (f"--horizon 3d --test-until {day(3)}",) * 2,
    "given": ("", ""),
}
FILTERS = [
    "--repeats keep",
    "--repeats drop",
    "--repeats keep --window 15",
    "--repeats drop --k-core 3",
    "--repeats keep --k-core 3 --window 20 --ties file",
]


def past():
    rng = np.random.default_rng(0)
    return [
        (f"u{int(70 * rng.random() ** 2)}", f"i{int(60 * rng.random() ** 2)}", MIDNIGHT + n * HOUR)
        for n in range(BEFORE)
    ]


def future(number):
    """Each log goes on with other users, items, times and counts, and some IDs that are new."""
    rng, count = np.random.default_rng(1 + number), AFTER[number]
    users, items = rng.integers(80 + 40 * number, size=count), rng.integers(65, size=count)
    items = items // (1 + number) + 40 * number  # items that were rare or unknown take off
    times = CUT + rng.integers((8 + 20 * number) * 24 * HOUR, size=count)
    return [(f"u{u}", f"i{i}", t) for u, i, t in zip(users, items, times, strict=True)]


def fitted(setting, data):
    job = Job(
        data.view,
        parts=[fitted(part, data) for part in setting.parts],
        task_kind=data.task_kind,
        held_out=data.held_out,
    )
    epochs = setting.algorithm.fit([setting.params], job)
    return next(islice(epochs, setting.epochs - 1, None)).scorer(0)


def by_id(users, lists, view):
    return {
        user: view.item_ids[row[row >= 0]].tolist() for user, row in zip(users, lists, strict=True)
    }


def lists_at_the_cut(toccf, number, split, filters):
    """For each model, the lists of all users of the fit, and those of the users of `test`."""
    name, flags = f"log{number}", f"{SPLITS[split][number]} {filters}"
    if split == "given":
        files = write_log("train.csv", past()), write_log("test.csv", future(number))
        toccf(f"prepare {name} {flags} --train {files[0]} --test {files[1]}")
    else:
        toccf(f"prepare {name} {flags} --from", write_log("log.csv", past() + future(number)))
    dataset = open_folder(name, toccf.workdir / name)
    task, found = dataset.task("test"), {}
    view, rows = task.train, np.arange(-1, task.train.n_users, dtype=np.int32)
    assert view.now < CUT * 10**6 <= task.truth.times.min()
    for kind in KINDS:
        setting = Setting.of(kind, PARAMS.get(kind, {}))
        scorer = fitted(setting, dataset.fit_data_for("test", setting.algorithm.learns_from_valid))
        everyone, _ = top_k(scorer, view.take(rows), rows, 10, keep_seen=task.keep_repeats)
        found[kind] = (
            by_id(["cold", *view.user_ids], everyone, view),
            by_id(task.truth.user_ids, rank_task(scorer, task, 10), view),
        )
    return found


@pytest.mark.parametrize("filters", FILTERS)
@pytest.mark.parametrize("split", SPLITS)
def test_nothing_after_a_cut_changes_a_list_at_that_cut(toccf, monkeypatch, split, filters):
    monkeypatch.setattr(cuts, "MOST_CUTS", 4)
    monkeypatch.setattr(forest, "ROUNDS", 2)
    for name in ("FORESTS", "FEWEST_USERS", "PLENTY_OF_USERS"):  # so that one forest grows
        monkeypatch.setattr(trainer, name, 1)
    one, other = (lists_at_the_cut(toccf, number, split, filters) for number in (0, 1))
    for kind in KINDS:
        (everyone, scored), (everyone_again, scored_again) = one[kind], other[kind]
        assert everyone == everyone_again, kind
        # Under next-item, a scored user's history rightly runs on past the cut, up to the target.
        if split != "next-item":
            common = scored.keys() & scored_again.keys()
            assert len(common) > 5
            assert {u: scored[u] for u in common} == {u: scored_again[u] for u in common}, kind
