"""--at-least, beside the other rules."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from builders import random_interactions
from items import boutique
from items.boutique import theme_of

from toccf_cli.data.conditions import Condition
from toccf_cli.evaluation.constrained_ranking import filter_rankings
from toccf_cli.evaluation.lists import ListMaker
from toccf_cli.evaluation.rules import ListRules, Reservation
from toccf_cli.models.scorers import UserFactors

TRAIN = random_interactions(3, users=40, items=30)
IDS, K = TRAIN.item_ids, 6


def naive(ranking, history, cells, reserved, max_repeats, within):
    def fill(listed, fits, size):
        for item in ranking:
            longer = [*listed, item]
            capped = max(Counter(cells["aisle"][IDS[i]] for i in longer).values()) > 2
            repeats = sum(i in history for i in longer) > max_repeats
            if len(listed) < size and fits(item) and not (item in listed or capped or repeats):
                listed = longer
        return listed

    plain = fill([], lambda _: True, K)
    if all(len(items & set(plain[:within])) >= n for items, n in reserved):
        return plain, []
    held = []
    for items, n in sorted(reserved, key=lambda rule: len(rule[0])):
        held = fill(held, items.__contains__, len(held) + n - len(items & set(held)))
    return sorted(fill(held, lambda _: True, K), key=ranking.index), held


@pytest.mark.parametrize(("seed", "within"), [(0, K), (1, K), (2, 3), (3, 4)])
def test_lists_equal_a_plain_greedy_choice(seed, within):
    rng = np.random.default_rng(seed)
    cells = {
        name: {item: f"{name}{rng.integers(n)}" for item in IDS}
        for name, n in (("aisle", 5), ("brand", 4), ("size", 3))
    }
    wanted = {"brand": 2, "size": 1}
    at_least = [Reservation(Condition(name, "=", f"{name}0"), n) for name, n in wanted.items()]
    rules = ListRules(1, caps={"aisle": 2}, catalog=cells, at_least=at_least, smallest_k=within)
    reserved = [
        ({i for i, item in enumerate(IDS) if cells[name][item] == f"{name}0"}, n)
        for name, n in wanted.items()
    ]
    shapes = (TRAIN.n_users, 4), (len(IDS), 4), len(IDS)
    scorer = UserFactors(*(rng.normal(size=shape).astype(np.float32) for shape in shapes))
    rows = np.arange(TRAIN.n_users, dtype=np.int32)
    scores, quotas = scorer.scores(TRAIN, rows), rules.quotas(IDS)
    lists, listed_scores = ListMaker(scorer, True).best(quotas, TRAIN, rows, K, None)
    rankings = np.argsort(-scores)
    assert filter_rankings(quotas, rankings, [TRAIN], K).tolist() == lists.tolist()
    assert (listed_scores == np.take_along_axis(scores, lists, 1)).all()
    remade = 0
    for user, listed in enumerate(lists.tolist()):
        history = set(TRAIN.take(rows[[user]]).items.tolist())
        expected, held = naive(rankings[user].tolist(), history, cells, reserved, 1, within)
        assert listed == expected if within == K else set(listed) == set(expected)
        assert set(held) <= set(listed[:within])
        remade += bool(held)
    assert remade > 5


def test_a_new_product_reaches_those_who_bought_its_like(toccf, shop, tmp_path):
    chosen = {row[1] for row in boutique.orders()}
    rows = [row for row in boutique.products() if row[0] in chosen]
    shop("", rows)
    toccf("train --final -m icf-cosine")
    assert "only 0 items meet it" in toccf("recommend --at-least unseen=yes:1").stderr
    new = [(f"p{600 + n}", f"{theme} gift", *[""] * 4) for n, theme in enumerate(boutique.THEMES)]
    boutique.write(tmp_path / "products.csv", rows + new)
    toccf("refresh")
    listed = toccf.rows("recommend -k 4 --at-least unseen=yes:1 --cap brand=1 --explain")
    last = [row for row in listed if row["rank"] == "4"]
    assert [row for row in listed if int(row["item"][1:]) >= 600] == last
    assert len(last) == 150
    assert np.mean([theme_of(row["item"]) == theme_of(row["user"]) for row in last]) > 0.85
    assert all(theme_of(row["because_1"]) == theme_of(row["item"]) for row in last)
    assert toccf.rows("similar p7 -k 3 --at-least unseen=yes:1")[-1]["similar"] == "p601"
    assert len(toccf.rows("recommend --user u1 -k 9 --only unseen=yes")) == 6


def test_past_periods_are_scored_with_the_unseen_items_of_their_cut(toccf, shop):
    shop("--added launched --horizon 7d")

    def recall(rules):
        line = f"backtest -m pop --folds 2 -k 5 --format csv {rules}"
        toccf(line)
        results = (toccf.workdir / "shop/results").glob("rules/*/" * bool(rules) + "*-summary.csv")
        rows = [line.split(",") for path in results for line in path.read_text().splitlines()]
        return max(float(row[8]) for row in rows if row[6] == "unseen-recall")

    assert recall("") == 0 < recall("--at-least unseen=yes:2")
    toccf("report -m pop --out report.html")
    top, _, backtests = Path("report.html").read_text("utf-8").partition('<h2 id="backtest-')
    assert "nseen and rare" not in top.partition('class="finding"')[2].partition("</div>")[0]
    assert "nseen and rare" in backtests
    assert (
        "scored without --at-least stock=yes:1"
        in toccf("evaluate -m pop --at-least stock=yes:1").stdout
    )


def test_rules_that_cannot_all_be_met_are_named(toccf, shop):
    shop()
    for rules, code, message in [
        ("-k 3 --at-least unseen=yes:2 --at-least stock=no:2", 2, "4 places are reserved"),
        ("--only stock=yes --at-least stock=no:1", 1, "beside the other rules (only stock=yes)"),
        ("--cap brand=1 --at-least 'brand=Maker 1:2'", 1, "(cap brand=1), which let a list hold"),
        ("--at-least stock=maybe:1", 1, "give --at-least one of"),
        ("--at-least unseen=yes", 2, "CONDITION:N"),
        ("--at-least unseen=perhaps:1", 2, "unseen=yes or unseen=no"),
    ]:
        assert message in toccf(f"recommend -m pop {rules}", code=code).stderr
