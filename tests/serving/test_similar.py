"""`similar --all` and `--together`."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from builders import SINGLE_MODELS
from serving.shop import ITEMS, write_log

import toccf_cli
from toccf_cli.evaluation import block_ranking
from toccf_cli.serving import similar


@pytest.mark.parametrize("name", SINGLE_MODELS)
def test_all_items_get_the_rows_that_each_gets_alone(shop, tmp_path, monkeypatch, name):
    model = toccf_cli.load_model(name, workdir=shop.workdir)
    try:
        model.similar("7")
    except toccf_cli.ToccfError:
        with pytest.raises(toccf_cli.ToccfError, match="has no item similarity"):
            model.similar()
        return
    monkeypatch.setattr(similar, "BLOCK_ITEMS", 16)
    aisles = [(item, f"a{number % 3}") for number, item in enumerate(ITEMS)]
    catalog = write_log(tmp_path / "items.csv", aisles, ("item", "aisle"))
    for rules in ({"k": 100}, {"k": 5, "deny": ["7"], "catalog": catalog, "cap": {"aisle": 2}}):
        expected = [row for item in sorted(ITEMS) for row in model.similar(item, **rules)]
        for fewest in (0, 1000):
            monkeypatch.setattr(block_ranking, "SHORTCUT_ITEMS", fewest)
            assert model.similar(**rules) == expected


@pytest.mark.parametrize("flags", ["", "--order basket"])
def test_together_is_the_share_of_an_items_orders_that_have_the_other(toccf, tmp_path, flags):
    rng = np.random.default_rng(0)
    orders = [[f"i{n}" for n in rng.integers(12, size=rng.integers(1, 6))] for _ in range(200)]
    rows = [
        (f"u{number % 20}", item, 1_700_000_000 + 3600 * number + line * bool(flags), number)
        for number, items in enumerate(orders)
        for line, item in enumerate(items)
    ]
    log = write_log(tmp_path / "log.csv", rows, ("user", "item", "time", "basket"))
    toccf(f"prepare shop --repeats keep {flags} --from", log)
    counts = Counter(item for items in orders for item in set(items))
    pairs = Counter(pair for items in orders for pair in permutations(set(items), 2))
    found = toccf.rows("similar --all --together -k 20")
    shares = {(row["item"], row["similar"]): float(row["score"]) for row in found}
    assert shares == pytest.approx({pair: n / counts[pair[0]] for pair, n in pairs.items()})
    best = toccf.rows("similar i3 --together -k 4")
    assert best == [row for row in found if row["item"] == "i3"][:4]
    assert float(best[0]["score"]) == max(s for pair, s in shares.items() if pair[0] == "i3")
    toccf("train --final -m pop")
    rows = toccf_cli.load_model(workdir=toccf.workdir).similar("i3", 4, together=True)
    assert [row["similar"] for row in rows] == [row["similar"] for row in best]


def test_similar_says_what_it_lacks(shop):
    assert "ITEM or --all" in shop("similar", code=2).stderr
    assert "ITEM or --all" in shop("similar 7 --all", code=2).stderr
    assert "nearest ID is '85123A'" in shop("similar 85123a --together", code=1).stderr
    unpaired = shop("similar --all --together")
    assert unpaired.stdout == "item,rank,similar,score\n"
    assert "prepare --order" in unpaired.stderr
