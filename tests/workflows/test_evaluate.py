"""`toccf evaluate`: which models it scores, and what it keeps."""

import json
import re
from pathlib import Path

import duckdb
import pytest
from evaluation.logs import events, prepare_shop, write_log

from toccf_cli.data.manifest import TABLE_3

BASELINES = ["pop", "trending", "icf-jaccard", "icf-cosine"]


def models(rows):
    return list(dict.fromkeys(row["model"] for row in rows))


def scored(toccf):
    return {(r["model"], r["split"], r["k"]) for r in toccf.results("metrics.csv", "shop")}


def test_baselines_are_fitted_on_the_spot_and_other_saved_fits_join_them(toccf):
    results = prepare_shop(toccf, "--repeats drop")
    toccf("train -m rp3beta")
    done = toccf("evaluate -k 5 --format csv")
    assert done.stdout == (results / "metrics.csv").read_text("utf-8")
    assert done.stdout.startswith("dataset,model,split,group,users,metric,k,value,params,")
    assert "not fitted yet: bpr, fism, tsl" in done.stderr
    rows = toccf.results("metrics.csv", "shop")
    assert models(rows) == [*BASELINES, "rp3beta"]
    assert len({row["users"] for row in rows if row["group"] == "all"}) == 1
    assert "toccf tune -m tsl" in toccf("evaluate -m tsl", code=1).stderr

    toccf("tune -m trending")
    (best,) = (row for row in toccf.results("tuning.csv", "shop") if row["best"] == "true")
    assert {row["params"] for row in rows if row["model"] == "trending"} == {best["params"]}


def test_the_latest_fit_is_scored_and_valid_gives_the_tuners_figure(toccf):
    prepare_shop(toccf, "--split chronological")
    toccf("tune -m tsl --values T=1,2")
    (best,) = (row for row in toccf.results("tuning.csv", "shop") if row["best"] == "true")
    one_figure = "evaluate -m tsl -k 5 --metric ndcg --group all --format csv"
    (row,) = toccf.rows(one_figure, "--on", "valid")
    assert (row["params"], row["value"]) == (best["params"], best["value"])
    toccf("train -m tsl --set T=3")
    assert json.loads(toccf.rows(one_figure)[0]["params"])["T"] == 3


def test_rows_are_replaced_for_each_model_and_split_and_the_others_kept(toccf):
    prepare_shop(toccf)
    toccf("evaluate -m pop -m trending -k 5")
    toccf("evaluate -m pop -k 2 --on valid")
    assert models(toccf.rows("evaluate -m pop -k 3 --format csv")) == ["pop"]
    kept = {("pop", "test", "3"), ("pop", "valid", "2"), ("trending", "test", "5")}
    assert scored(toccf) == kept
    toccf("evaluate -m pop -m tsl", code=1)
    toccf("evaluate -m pop --baseline tls", code=2)
    prepare_shop(toccf)
    assert scored(toccf) == kept


def test_nothing_from_another_version_of_the_data_is_scored_or_kept(toccf):
    results = prepare_shop(toccf, "--repeats drop")
    Path("c.yaml").write_text("models: {tsl: {T: 1}, near: {kind: icf-cosine, neighbors: 2}}")
    toccf("train -c c.yaml")
    toccf("evaluate -m tsl -k 5 --save-lists")
    toccf("evaluate -m pop -k 5 --on valid --lists", f"other={results / 'lists' / 'tsl.csv'}")
    toccf("evaluate -m pop -k 5 --lists", f"other={results / 'lists' / 'tsl.csv'}")

    prepare_shop(toccf, "--repeats drop --seed 1")
    assert "another version of the data" in toccf("evaluate -m tsl", code=1).stderr
    assert "another version of the data: tsl, near" in toccf("evaluate -k 3").stderr
    assert scored(toccf) == {(name, "test", "3") for name in BASELINES}


def test_without_a_valid_part_baselines_use_their_defaults(toccf):
    prepare_shop(toccf, "--shares 80/20")
    done = toccf("evaluate -m trending -k 5 --format json")
    assert "no `valid` part" in done.stderr
    assert json.loads(done.stdout)[0]["params"] == {"half_life": 30}
    assert "no `valid` part" in toccf("evaluate --on valid", code=1).stderr


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("", ["5"]),
        ("-k 10", ["10"]),
        ("-k 10,5", ["5", "10"]),
        ("--metric ndcg", ["5", "10", "15"]),
    ],
)
def test_the_table_shows_the_cut_offs_that_were_asked_for(toccf, flags, shown):
    prepare_shop(toccf)
    text = toccf(f"evaluate -m pop {flags}").stdout
    assert list(dict.fromkeys(re.findall(r"(?:@|K = )(\d+)", text))) == shown
    values = {
        row["k"]: f"{float(row['value']):.4f}"
        for row in toccf.results("metrics.csv", "shop")
        if (row["group"], row["metric"]) == ("all", "ndcg")
    }
    assert all(values[k] in text for k in shown)


def test_several_seeds_add_no_rows_and_their_users_give_the_mean(toccf):
    results = prepare_shop(toccf)
    toccf("train -m bpr --set T=5 --seeds 3")
    (row,) = toccf.rows("evaluate -m bpr -k 5 --group all --metric ndcg --format csv")
    users = duckdb.read_parquet(str(results / "users" / "bpr.parquet"))
    ((count, mean),) = users.aggregate('count(*), avg("ndcg@5")').fetchall()
    assert (row["seeds"], count) == ("3", 3 * int(row["users"]))
    assert float(row["value"]) == pytest.approx(mean, abs=1e-12)


def test_several_data_sets_share_a_table_and_keep_their_own_files(toccf):
    prepare_shop(toccf)
    prepare_shop(toccf, "--as later --split chronological")
    rows = toccf.rows("evaluate -d shop -d later -m pop -k 5 --format csv")
    assert rows == toccf.results("metrics.csv", "shop") + toccf.results("metrics.csv", "later")
    assert "single -d" in toccf("evaluate -d shop -d later --lists a=a.csv", code=2).stderr


def test_a_test_row_given_three_times_counts_once(toccf):
    rows = events()

    def figures(test):
        files = "--train", write_log("a.csv", rows[:600]), "--test", write_log("b.csv", test)
        toccf("prepare shop", *files)
        return toccf("evaluate -m pop -k 5 --format csv").stdout

    assert figures(rows[600:] * 3) == figures(rows[600:])


def test_a_dead_model_scores_at_chance_though_the_held_out_items_have_the_lowest_ids(toccf):
    # Each item has one user, so all scores tie, for every one of the test users.
    train = write_log("a.csv", [(f"u{n}", f"{n:04}", 1_700_000_000 + n) for n in range(2000)])
    test = [(f"new{n}", f"{item:04}", 1_700_100_000) for n in range(9) for item in range(20)]
    toccf("prepare shop --train", train, "--test", write_log("b.csv", test))
    rows = toccf.rows("evaluate -m icf-cosine -k 20 --metric precision --group all --format csv")
    assert float(rows[0]["value"]) <= 0.1  # chance is 0.01, and ties by ID would give 1


def test_published_figures_need_the_papers_counts_and_options(toccf, monkeypatch):
    lines = [f"{n % 41}::{n}::5::{1_000_000_000 + n}\n" for n in range(300)]
    Path("ratings.dat").write_text("".join(lines))

    def table(flags=""):
        toccf(f"prepare ml10m --from ratings.dat {flags}")
        return toccf("evaluate -m icf-cosine").stdout

    assert "ublished" not in table()
    monkeypatch.setitem(TABLE_3, "ml10m", {"train": 180, "valid": 60, "test": 60})
    assert re.search(r"\n  published +0.0158 +0.0050 +0.0062 +0.0182 +0.0697\n", table())
    assert "ublished" not in table("--split chronological")
