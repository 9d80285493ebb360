"""Top-K lists against a naive sort, and the faults that ranking is prone to."""

import tracemalloc
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from builders import SINGLE_MODELS, interactions, random_interactions, task
from models import twins
from models.fitting import fit

from toccf_cli.data.interactions import DAY
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation import block_ranking
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models import ease, inversion
from toccf_cli.models.base import Cancelled
from toccf_cli.models.scorers import Scorer


@dataclass(frozen=True, eq=False)
class Given(Scorer):
    table: np.ndarray  # a row per user, and a last one for cold users

    def scores(self, users, rows):
        return self.table[rows]


@pytest.mark.parametrize("seed", range(40))
def test_top_k_equals_a_sort(seed, monkeypatch):
    monkeypatch.setattr(block_ranking, "BLOCK_SCORES", 1)
    rng = np.random.default_rng(seed)
    n_items, k = [1, 5, 127, 128, 129, 512, 700, 1200][seed // 5], [1, 3, 10, 128, 150][seed % 5]
    train = random_interactions(seed, users=20, items=n_items)
    levels = rng.choice([1, 3, 10**6])  # few levels make many ties
    table = rng.integers(-levels, levels, (21, n_items)).astype(rng.choice(["f4", "f8"]))
    table[rng.random(table.shape) < 0.05] = rng.choice([np.nan, -np.inf])
    rows = rng.integers(-1, 20, 30, np.int32)
    allowed = rng.random(n_items) < 0.7 if seed % 2 else None
    users, keep_seen = train.take(rows), seed % 3 == 0

    lists, scores = top_k(
        Given(table), users, rows, k, keep_seen=keep_seen, allowed=allowed, threads=2
    )

    seen = [] if keep_seen else list(twins.entries(users))
    for user, row in enumerate(rows):
        barred = {item for who, item, _ in seen if who == user}
        barred |= set() if allowed is None else set(np.flatnonzero(~allowed))
        best = twins.top_k(table[row], barred, k)
        assert lists[user].tolist() == best + [-1] * (k - len(best))
        assert scores[user].tolist() == table[row, best].tolist() + [-np.inf] * (k - len(best))


def test_ranking_can_be_stopped():
    def stop():
        raise Cancelled

    train = random_interactions(0)
    with pytest.raises(Cancelled):
        top_k(fit("pop", train), train, np.arange(40), 5, threads=2, check_stop=stop)


@pytest.mark.parametrize("name", SINGLE_MODELS)
def test_a_short_catalogue_gives_a_short_list_without_seen_items(name):
    train = interactions([[0, 1, 2], [1, 3], [0, 1, 2, 3, 4]])
    lists = rank_task(fit(name, train), task(train, [[3], [0], [5], [1]], [0, 1, 2, -1]), 10)
    assert [sorted(row[row >= 0]) for row in lists] == [[3, 4], [0, 2, 4], [], [0, 1, 2, 3, 4]]


@pytest.mark.parametrize("name", SINGLE_MODELS)
def test_a_user_without_neighbours_still_gets_a_full_list(name):
    train = interactions([[0, 1, 2], [1, 2, 3], [4]])
    (listed,) = rank_task(fit(name, train), task(train, [[1]], [2]), 4)
    assert sorted(listed) == [0, 1, 2, 3]


def test_a_dead_model_scores_at_chance_though_the_test_items_have_the_lowest_ids(toccf, tmp_path):
    # No two items share a user, so every ICF score is zero.
    train = [f"{item},{item:03},1700000000" for item in range(400)]
    test = [f"{user},{item:03},1700090000" for user in range(100, 400) for item in range(40)]
    for name, lines in (("train.csv", train), ("test.csv", test)):
        (tmp_path / name).write_text("\n".join(["user,item,time", *lines]))
    toccf("prepare dead --train train.csv --test test.csv")
    rows = toccf.rows("evaluate -m icf-cosine -k 40 --format csv")
    (row,) = [row for row in rows if (row["group"], row["metric"]) == ("all", "precision")]
    assert row["users"] == "300"
    assert float(row["value"]) < 0.25  # chance is 0.1; ties by ID would give 1


@pytest.fixture(scope="module")
def lopsided():
    """100,000 users and items. The first user has 50,000 items, and the others two."""
    size = 100_000
    others = np.arange(1, size)
    items = np.concatenate([np.arange(size // 2), np.column_stack([others - 1, others]).ravel()])
    ids = np.arange(size).astype(str).astype(object)
    return View(
        indptr=np.concatenate([[0], size // 2 + 2 * np.arange(size)]),
        items=items.astype(np.int32),
        times=np.arange(len(items)) % 100 * DAY,
        counts=np.ones(len(items), np.int32),
        user_ids=ids,
        item_ids=ids,
    )


@pytest.mark.parametrize("name", SINGLE_MODELS)
def test_memory_stays_in_proportion_with_one_huge_user(name, lopsided):
    wanted = {"T": 1, "d": 20, "max_items": 1000, "neighbors": 20}
    given = {
        key: wanted[key] for key in wanted.keys() & SINGLE_MODELS[name].params.model_fields.keys()
    }
    rows = np.arange(-1, 200, dtype=np.int32)
    fit(name, interactions([[0, 1]]), **given)  # compiles, which would count as memory
    tracemalloc.start()
    try:
        scorer = fit(name, lopsided, threads=2, **given)
        fitting_peak = tracemalloc.get_traced_memory()[1]
        lists, scores = top_k(scorer, lopsided.take(rows), rows, 10, threads=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert scorer.is_finite()
    assert np.isfinite(scores).all()
    assert lists[1].min() >= 50_000
    assert fitting_peak < SINGLE_MODELS[name].memory(lopsided, SINGLE_MODELS[name].params(**given))
    assert peak < 200e6  # the huge user's pairs of items alone would take 10 GB


def test_tale_names_itself_when_it_leaves_items_out(caplog):
    scorer = fit("tale", interactions([[0, 1, 2], [1, 2]]), max_items=2)
    assert scorer.kept_items.tolist() == [1, 2]
    assert "TALE models the 2 most active of 3 items" in caplog.text


def test_ease_refuses_before_it_allocates_and_names_a_size_that_fits(lopsided, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8 * 10**6))
    with monkeypatch.context() as patch:
        patch.delattr(ease, "gram_matrix")
        with pytest.raises(ToccfError, match=r"needs 2.0 GB for 20,000 items.*max_items=1000\b"):
            fit("ease", lopsided)
    assert fit("ease", lopsided, max_items=1000).matrix.shape == (1000, 1000)


def test_ease_without_a_stable_solution_says_what_to_raise():
    with pytest.raises(ToccfError, match=r"regularization=1e-12.*raise it"):
        fit("ease", interactions([[0, 1, 2]] * 4), regularization=1e-12)


@pytest.mark.parametrize("kind", ["ease", "tale"])
def test_a_dense_model_that_runs_out_of_memory_advises_max_items(kind, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(inversion, "invert", exhausted)
    with pytest.raises(ToccfError, match=r"out of memory with 4 items.*--set max_items=2\b"):
        fit(kind, interactions([[0, 1, 2], [1, 2, 3]]))
