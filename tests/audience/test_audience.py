"""`toccf audience`, on a synthetic shop whose true probabilities are known."""

import re
import sqlite3
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from commands import Toccf, csv_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit

import toccf_cli
from toccf_cli.models.audience import model, training
from toccf_cli.models.audience.choices import STEPS
from toccf_cli.models.audience.features import HALF_LIVES, Snapshot
from toccf_cli.models.ranker import boosting
from toccf_cli.store.opening import open_folder
from toccf_cli.workflows import audience

USERS, ITEMS, WEEKS, WEEK = 300, 12, 12, 7 * 86_400
EVERY_ITEM = [f"i{n}" for n in range(ITEMS)]


def shop_log():
    """Returns the log and the last week's probabilities. Half of the users leave at some time."""
    rng = np.random.default_rng(0)
    leaves = np.where(rng.random(USERS) < 0.5, rng.integers(3, 9, USERS), 99)
    comes, likes = rng.uniform(0.2, 0.9, USERS), rng.beta(0.5, 1.5, (USERS, ITEMS))
    rows = []
    for week in range(WEEKS):
        active = comes * (week < leaves)
        for user in np.flatnonzero(rng.random(USERS) < active):
            time = 1_672_617_600 + week * WEEK + int(rng.integers(WEEK))
            items = np.flatnonzero(rng.random(ITEMS) < likes[user])
            rows += [(f"user{user}", f"i{item}", time, week) for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "time", "week"]), active[:, None] * likes


LOG, TRUTH = shop_log()


def write(path, weeks=WEEKS):
    LOG[LOG.week < weeks].drop(columns="week").to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audience")
    toccf = Toccf(folder / "work")
    toccf("prepare shop --repeats keep --from", write(folder / "log.csv"))
    return toccf


@pytest.fixture(scope="module")
def choices(shop):
    return audience._Events.of(open_folder("shop", shop.workdir / "shop"), None).choices


@pytest.fixture
def few_trees(monkeypatch):
    monkeypatch.setattr(training, "ROUNDS", 2)
    monkeypatch.setattr(training, "ROWS", 1000)


def true_chances(rows):
    return np.array([TRUTH[int(row["user"][4:]), int(row["item"][1:])] for row in rows])


def test_scores_are_probabilities_that_hold_across_users_and_items(shop, monkeypatch):
    monkeypatch.setattr(training, "ROWS", 2400)  # so that both kinds of rows are sampled
    rows = toccf_cli.audience(EVERY_ITEM, 1000, workdir=shop.workdir)
    assert list(rows[0]) == ["item", "rank", "user", "score"]
    assert len(rows) == ITEMS * LOG.user.nunique()
    scores, truth = np.array([row["score"] for row in rows]), true_chances(rows)
    assert 0 < scores.min() < scores.max() < 1
    assert scores.sum() == pytest.approx(truth.sum(), rel=0.15)
    for low, high in ((0, 0.1), (0.1, 0.3), (0.3, 1)):
        band = (low <= scores) & (scores < high)
        assert scores[band].mean() == pytest.approx(truth[band].mean(), abs=0.05)
    often = LOG.groupby(["item", "user"]).size().nlargest(len(LOG)).groupby("item").head(20)
    baseline = true_chances(often.reset_index().to_dict("records")).sum()
    assert true_chances([row for row in rows if row["rank"] <= 20]).sum() > baseline


def test_it_fits_once_says_what_it_found_and_stores_no_id(shop, tmp_path, monkeypatch):
    first = shop("audience i3 i1 i3 -k 5")
    monkeypatch.setattr(audience, "fit_audience", None)
    again = shop("audience i3 i1 -k 5")
    rows = csv_rows(again.stdout)
    assert again.stdout == first.stdout
    assert [row["item"] for row in rows] == ["i3"] * 5 + ["i1"] * 5
    assert "in the 7 days after" in again.stderr
    assert re.search(
        r'In 3 past periods.* \d+ buyers, beside \d+ for "bought it most', again.stderr
    )
    stored = (shop.workdir / "shop/data/audience.npz").read_bytes()
    assert b"user1" not in stored
    assert "user1".encode("utf-32-le") not in stored

    (tmp_path / "shop.yaml").write_text("audience: {k: 5}")
    found = toccf_cli.audience(["i3", "i1"], config=tmp_path / "shop.yaml", workdir=shop.workdir)
    assert [row["user"] for row in found] == [row["user"] for row in rows]
    shop("audience i3 -k 5 --table campaign --out", tmp_path / "out.sqlite")
    with sqlite3.connect(tmp_path / "out.sqlite") as database:
        assert database.execute("SELECT count(*) FROM campaign").fetchone() == (5,)
    database.close()


def test_bad_requests_say_what_to_do(shop):
    assert "the nearest ID is 'i3'" in shop("audience i1 I3", code=1).stderr
    assert "such as 12h" in shop("audience i1 --horizon soon", code=2).stderr
    refusal = shop("audience i1 --horizon 52w", code=1)
    assert "a shorter --horizon" in refusal.stderr
    assert refusal.stdout == ""


def test_nothing_after_a_cut_reaches_the_audiences_that_are_scored_at_it(choices, few_trees):
    targets = choices.targets
    kept = (targets.steps >= STEPS) | (targets.users % 2 == 0)
    changed = replace(choices, targets=type(targets)(*(c[kept] for c in vars(targets).values())))
    before, after = (model.fit_audience(each, 1).scores for each in (choices, changed))
    assert before[1:] == after[1:]
    assert before[0].expected == after[0].expected
    assert before[0].found > after[0].found


def test_the_past_score_is_a_count_of_buyers(choices, few_trees):
    forest = training.fit_forest(training.examples_at(choices, 3))
    score = model.score_period(choices, 2, forest)
    events = pd.DataFrame(vars(choices.targets))
    past, week = events[events.steps >= 2 * STEPS], events[events.steps // STEPS == 1]
    bought = set(zip(week["items"], week.users, strict=True))
    lists = list(model.audiences(forest, choices.before(2), np.arange(ITEMS), score.users))
    assert score.found == sum((item, user) in bought for item, users, _ in lists for user in users)
    assert score.expected == pytest.approx(sum(scores.sum() for _, _, scores in lists))
    counts = past.groupby(["items", "users"], as_index=False).events.sum()
    counts["overall"] = counts.groupby("users").events.transform("sum")
    ranked = counts.sort_values(["events", "overall", "users"], ascending=[False, False, True])
    often = ranked.groupby("items").head(score.users)
    assert score.baseline == len(bought & set(zip(often["items"], often.users, strict=True)))


def test_counts_match_their_definitions(choices):
    snapshot, targets = Snapshot(choices), choices.targets
    (block,) = snapshot.blocks(np.array([4]))
    for row, user in list(enumerate(snapshot.users))[:40]:
        ages = (targets.steps + 0.5) / STEPS
        pair = ages[(targets.users == user) & (targets.items == 4)]
        visits = np.unique(ages[targets.users == user])
        for counts, column, theirs in (
            (snapshot.targets.pairs, block.pairs[0][0, row], pair),
            (snapshot.targets.visits, row, visits),
        ):
            assert_allclose(
                counts.decayed[:, column], [sum(0.5 ** (theirs / h)) for h in HALF_LIVES]
            )
            assert counts.last[column] == theirs.min(initial=1000)


def test_the_forest_is_the_penalised_optimum_plus_lightgbms_logistic_trees(choices, few_trees):
    (examples,) = training.examples_at(choices, 1)
    features, chosen, offsets, _ = examples
    few = features[[0, 2, -1]].astype(float)
    ridge = np.append(training.RIDGE * (few[:2].var(axis=1) + 0.01), 0.01)

    def loss(weights):
        chances = expit(weights @ few + offsets)
        penalty = ridge @ (weights - [1, 0, 0]) ** 2 / 2
        return penalty - np.log(np.where(chosen, chances, 1 - chances)).sum()

    found = training.fit_linear_weights(few, chosen, offsets, np.ones(len(chosen)))
    assert loss(found) == pytest.approx(minimize(loss, [1, 0, 0]).fun, abs=0.02)

    forest = training.fit_forest([examples])
    linear = forest.weights @ features
    params = boosting.SHARED_SETTINGS | training.TREE_PARAMS | {"objective": "binary"}
    data = lightgbm.Dataset(features.T, chosen, init_score=linear + offsets, params=params)
    trees = lightgbm.train(params, data, len(forest.values)).predict(features.T, raw_score=True)
    assert trees.std() > 1e-3
    assert_allclose(forest.scores(features), linear + trees, atol=1e-4)


def test_refresh_renews_the_fit_and_a_rollback_restores_it(toccf, tmp_path, few_trees, monkeypatch):
    toccf("prepare shop --repeats keep --from", write(tmp_path / "log.csv", WEEKS - 1))
    ask = "audience i1 -k 5 --horizon 14d"
    old = toccf(ask).stdout
    write(tmp_path / "log.csv")
    assert "buyers, beside" in toccf("refresh").stderr
    monkeypatch.setattr(audience, "fit_audience", None)
    assert toccf(ask).stdout != old
    toccf("refresh --rollback")
    assert toccf(ask).stdout == old


def test_forget_renews_the_fit_so_that_the_weekly_job_goes_on(toccf, tmp_path, few_trees):
    toccf("prepare shop --repeats keep --from", write(tmp_path / "log.csv", WEEKS - 1))
    user = toccf.rows("audience i1 -k 5")[0]["user"]
    before = (toccf.workdir / "shop/data/audience.npz").read_bytes()
    toccf("forget --user", user)
    (stored,) = toccf.workdir.rglob("audience.npz")
    assert stored.read_bytes() != before
    write(tmp_path / "log.csv")
    assert "buyers, beside" in toccf("refresh").stderr
    assert user not in {row["user"] for row in toccf.rows("audience i1 -k 1000")}


def test_without_repeats_no_owner_is_listed_and_signals_count(tmp_path, few_trees):
    rng = np.random.default_rng(1)
    bought = LOG.drop(columns="week").drop_duplicates(["user", "item"]).assign(kind="buy")
    viewed = bought.assign(kind="view", time=bought.time - rng.integers(1, WEEK, len(bought)))
    newcomer = pd.DataFrame([("new", "i1", LOG.time.max(), "view")], columns=viewed.columns)
    log = pd.concat([bought, viewed, newcomer])
    toccf_cli.prepare("shop", log, target="kind=buy", repeats="drop", workdir=tmp_path)
    users = [row["user"] for row in toccf_cli.audience("i1", 1000, workdir=tmp_path)]
    assert_array_equal(sorted(users), np.setdiff1d(log.user, bought.user[bought.item == "i1"]))
    assert "new" in users[:3]
