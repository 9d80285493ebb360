"""What `ranker` takes from the table of items, and that nothing later reaches it."""

import shutil
from collections import Counter

import numpy as np
import pytest
from items import boutique
from items.boutique import theme_of
from numpy.testing import assert_allclose, assert_array_equal

from toccf_cli.models.item_vectors import item_vectors
from toccf_cli.models.ranker import forest, trainer
from toccf_cli.models.ranker.table_features import ALIKE, feature_list, table_features
from toccf_cli.store.opening import open_folder
from toccf_cli.store.saved_models import current_models

SPLIT = "--valid-from 2023-02-06 --test-from 2023-02-13"


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    monkeypatch.setattr(forest, "ROUNDS", 10)
    monkeypatch.setattr(trainer, "FORESTS", 1)
    monkeypatch.setattr("toccf_cli.models.ranker.cuts.MOST_CUTS", 4)


def stored(toccf):
    return open_folder("shop", toccf.workdir / "shop")


def test_candidates_and_features_equal_plain_loops(toccf, shop):
    rng = np.random.default_rng(0)
    rows = [(*row, str(rng.normal(size=4).round(2).tolist())) for row in boutique.products()[2:]]
    named = " ".join(f"--features {name}" for name in ("price", "title", "brand", "vector"))
    shop(f"{named} --added launched {SPLIT}", rows, (*boutique.HEADER, "vector"))
    view = stored(toccf).view("train")
    table, chosen = table_features(view, 7 * 86_400e6, False), np.array([3, -1, 8, 20])
    users, n_items = view.sequences.take(chosen), view.n_known
    profiles, items = table.profiles(users), np.tile(np.arange(n_items), len(chosen))
    features = table.candidate_features(profiles, np.arange(len(chosen) + 1) * n_items, items)
    names = [feature.name for feature in feature_list(view.catalog)]
    features = dict(zip(names, features.reshape(len(names), len(chosen), -1), strict=True))
    assert not features["terms whole"][1].any()
    sparse, dense, columns = item_vectors(view, n_items)
    brand_of = {row[0]: row[2] for row in rows}
    sparse, brands = sparse.toarray(), [brand_of.get(item) for item in view.candidate_ids]
    for user in (0, 2, 3):
        history = users.take(np.array([user])).items
        weights = 0.6 ** np.arange(len(history))[::-1]
        recent, whole = weights @ sparse[history] / weights.sum(), sparse[history].mean(axis=0)
        shares = Counter(brands[item] for item in history if brands[item])
        for name, expected in {
            "terms recent": sparse @ recent,
            "title whole": sparse @ (whole * (columns == 0)),
            "vectors last": dense @ dense[history[-1]],
            "brand share": np.array([shares[brand] / len(history) for brand in brands]),
        }.items():
            found = features[name][user]
            assert_allclose(found * np.abs(found), expected, atol=1e-5, err_msg=name)
        scores = (sparse @ recent * table.boosts)[: view.n_seen]
        best = table.candidates(profiles)[user, :ALIKE]
        assert_allclose(scores[best], np.sort(scores)[::-1][:ALIKE], atol=1e-5)
    assert_array_equal(features["on offer unseen"][0], np.arange(n_items) >= view.n_seen)


@pytest.mark.parametrize("added", ["", "--added launched"])
def test_later_items_change_nothing_at_an_earlier_cut(toccf, shop, added):
    def scores(rows):
        shutil.rmtree(toccf.workdir, ignore_errors=True)
        shop(f"{SPLIT} --valid-as unused {added}", rows)
        toccf("train -m ranker")
        view = stored(toccf).view("train")
        scorer = current_models(stored(toccf))["ranker"].scorer(0)
        table = toccf("evaluate -m ranker --metric gini,rare-recall --format csv").stdout
        return scorer.scores(view, np.arange(view.n_users, dtype=np.int32)), table

    rows = boutique.products()
    later = [(row[0], "Tea size1 aardvark", "Maker 0", *row[3:]) for row in rows[130:]]
    later += [(f"q{n}", f"Garden zebra{n}", f"Shop {n}", "1", "", "2023-03-01") for n in range(300)]
    (before, table), (after, same_table) = scores(rows), scores(rows[:130] + later)
    assert_array_equal(before, after)
    assert table == same_table
    assert (before.shape[1] > stored(toccf).view("train").n_items) == bool(added)
    shop(f"{SPLIT} --valid-as unused {added}", rows)
    assert "ranker" in current_models(stored(toccf))
    shop(f"{SPLIT} --valid-as unused {added}", [("p0", "Tea", *rows[0][2:]), *rows[1:]])
    assert "ranker" not in current_models(stored(toccf))


def test_an_edit_is_not_answered_from_stored_training_sets(toccf, shop):
    def lists(rows):
        shop(SPLIT, rows)
        return toccf("recommend -m ranker --user u1 --user u2").stdout

    rows = boutique.products()
    edited = [(row[0], "Piano", *row[2:]) if n < 30 else row for n, row in enumerate(rows)]
    lists(rows)
    in_used_directory = lists(edited)
    shutil.rmtree(toccf.workdir)
    assert lists(edited) == in_used_directory


def test_it_learns_how_new_items_fare_and_serves_them_from_its_folder(toccf, shop, tmp_path):
    def ndcg():
        rows = toccf.rows("evaluate -m ranker -k 10 --format csv")
        return next(float(row["value"]) for row in rows if row["metric"] == "ndcg")

    toccf("prepare shop --from orders.csv --repeats drop --horizon 7d")
    toccf("train -m ranker")
    without = ndcg()
    shop("--added launched --horizon 7d")
    toccf("train -m ranker")
    assert ndcg() > 1.1 * without
    toccf("train -m ranker --final")
    shutil.copytree(toccf.workdir / "shop/final/ranker", tmp_path / "saved")
    shutil.rmtree(toccf.workdir)
    rows = toccf.rows("recommend -m ./saved -k 5 --explain")
    unseen = [row for row in rows if int(row["item"][1:]) >= 170]
    assert len(unseen) > 100
    assert np.mean([theme_of(row["item"]) == theme_of(row["user"]) for row in unseen]) > 0.8
    assert any("like" in row["because_1"] for row in unseen)


@pytest.mark.parametrize("setting", ["signals=true", "signals=false", "components=content"])
def test_it_reads_signals_and_the_table_together(toccf, shop, tmp_path, setting):
    rows = [(*row, "view" if n % 3 else "buy") for n, row in enumerate(boutique.orders())]
    boutique.write(tmp_path / "orders.csv", rows, ("user", "item", "time", "event"))
    shop("--added launched --target event=buy --horizon 7d --window 45")
    toccf(f"tune -m ranker --periods 1 --set {setting}")
    listed = toccf.rows("recommend -m ranker -k 3 --at-least unseen=yes:1 --explain")
    seen = {row[1] for row in rows}
    assert len({row["user"] for row in listed if row["item"] not in seen}) == 150
