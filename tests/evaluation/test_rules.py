"""List rules, against a naive walk down each user's whole ranking."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from builders import random_interactions

from toccf_cli.data.conditions import parse_conditions
from toccf_cli.data.interactions import Sequences
from toccf_cli.data.item_lists import ItemList
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation import constrained_ranking
from toccf_cli.evaluation.constrained_ranking import filter_rankings, top_k_within
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.models.scorers import Scorer

ITEMS = 150
IDS = np.array([f"i{item}" for item in range(ITEMS)], object)
USERS = np.array([f"u{user}" for user in range(25)], object)


@dataclass(frozen=True, eq=False)
class Given(Scorer):
    table: np.ndarray

    def scores(self, users, rows):
        return self.table[rows]


def conditions(*texts):
    return parse_conditions(texts, "--only")


def names(item_list, user, item):
    return f"i{item}" in [*item_list.for_all, *item_list.by_user.get(USERS[user], [])]


def naive_list(rules, ranking, user, history, k):
    chosen, counts = [], Counter()
    for item in ranking:
        cells = {column: values.get(f"i{item}", "") for column, values in rules.catalog.items()}
        limits = {(c, value): n for c, n in rules.caps.items() for value in cells[c].split("|")}
        if item in history and rules.max_repeats is not None:
            limits["repeats"] = rules.max_repeats
        wanted = not rules.only or cells["stock"] in ("1", "2")
        wanted &= rules.allow is None or names(rules.allow, user, item)
        wanted &= rules.deny is None or not names(rules.deny, user, item)
        if wanted and len(chosen) < k and all(counts[key] < n for key, n in limits.items()):
            chosen.append(item)
            counts.update(limits.keys())
    return chosen + [-1] * (k - len(chosen))


def random_item_list(rng):
    if rng.random() < 0.5:
        return None
    users = USERS[rng.random(len(USERS)) < rng.choice([0, 0.8, 0.8])]
    by_user = {user: list(rng.choice(IDS, rng.integers(1, 60))) for user in users}
    return ItemList(list(rng.choice(IDS, rng.choice([0, 30]) if by_user else 60)), by_user)


def random_rules(rng):
    listed = IDS[rng.random(ITEMS) < 0.9]
    cells = {
        "aisle": rng.geometric(0.6, len(listed)),
        "brand": ["|".join(map(str, rng.integers(20, size=rng.integers(4)))) for _ in listed],
        "stock": rng.integers(3, size=len(listed)),
    }
    return ListRules(
        [None, 0, 1, 3][rng.integers(4)],
        conditions("stock=1", "stock=2") if rng.random() < 0.5 else [],
        {column: int(rng.integers(1, 4)) for column in ("aisle", "brand") if rng.random() < 0.6},
        {
            column: dict(zip(listed, map(str, values), strict=True))
            for column, values in cells.items()
        },
        allow=random_item_list(rng),
        deny=random_item_list(rng),
    )


def items_of(rows, user):
    return set(rows.items[rows.indptr[user] : rows.indptr[user + 1]].tolist())


@pytest.mark.parametrize("seed", range(90))
def test_lists_are_those_of_a_walk_down_the_whole_ranking(seed, monkeypatch):
    monkeypatch.setattr(constrained_ranking, "BLOCK_ENTRIES", 300)
    monkeypatch.setattr(constrained_ranking, "DEEPENING", 2)
    monkeypatch.setattr(constrained_ranking, "PERSONAL_ENTRIES", 600)
    rng = np.random.default_rng(seed)
    users, more = (random_interactions(seed + n, 25, ITEMS, 60) for n in (0, 100))
    trimmed = Sequences(more.indptr, more.items, more.times) if seed % 2 else None
    rules, k, keep = random_rules(rng), int(rng.integers(1, 12)), bool(seed % 3)
    table = rng.integers(30, size=(25, ITEMS)).astype(np.float32)
    table[users.entry_rows(), users.items] += 20
    rows, quotas = np.arange(25, dtype=np.int32), rules.quotas(IDS).for_users(USERS)
    lists, scores = top_k_within(
        quotas, Given(table), users, rows, k, keep_seen=keep, trimmed=trimmed
    )
    rankings = np.argsort(-table, axis=1, kind="stable")
    finished = filter_rankings(quotas, rankings, [users], k)
    for user, ranking in enumerate(rankings.tolist()):
        history = items_of(users, user) | (items_of(more, user) if trimmed else set())
        offered = [item for item in ranking if keep or item not in history]
        assert lists[user].tolist() == naive_list(rules, offered, user, history, k)
        assert scores[user].tolist() == [table[user, i] if i >= 0 else -np.inf for i in lists[user]]
        assert finished[user].tolist() == naive_list(rules, ranking, user, items_of(users, user), k)


def test_no_more_than_a_block_of_deep_rankings_is_held(monkeypatch):
    sizes, top_k = [], constrained_ranking.top_k

    def watched(scorer, users, rows, k, **options):
        sizes.append(len(rows) * k)
        return top_k(scorer, users, rows, k, **options)

    monkeypatch.setattr(constrained_ranking, "top_k", watched)
    monkeypatch.setattr(constrained_ranking, "BLOCK_ENTRIES", 400)
    aisles = dict.fromkeys(IDS[:-1], "common") | {IDS[-1]: "rare"}
    quotas = ListRules(caps={"aisle": 1}, catalog={"aisle": aisles}).quotas(IDS)
    scorer = Given(np.tile(-np.arange(ITEMS, dtype=np.float32), (200, 1)))
    users, rows = random_interactions(0, 200, ITEMS), np.arange(200, dtype=np.int32)
    lists, _ = top_k_within(quotas, scorer, users, rows, 3, keep_seen=True)
    assert (lists == [0, ITEMS - 1, -1]).all()
    assert max(sizes) <= 400


def test_the_key_follows_the_cells_that_the_rules_read():
    def key(stock, title="a"):
        catalog = {"stock": {"i1": stock}, "title": {"i1": title}}
        return ListRules(only=conditions("stock=1"), catalog=catalog).key

    assert key("1") == key("1", "b") != key("0")


@pytest.mark.parametrize(
    ("only", "cells", "words"),
    [
        (["a=1"], {"x9": "1"}, "its IDs read like 'x9', and the log's like 'i0'"),
        (["a=Yes"], {"i1": "yes"}, "give --only one of 'yes'"),
        (["a=1", "b=2"], {"i1": "1", "i2": "2"}, "leave no item"),
    ],
)
def test_rules_that_leave_nothing_are_refused(only, cells, words):
    with pytest.raises(ToccfError, match=words):
        ListRules(only=conditions(*only), catalog={"a": cells, "b": cells}).quotas(IDS)
