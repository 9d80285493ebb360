"""From the command line: optional metrics, the wide table, and the half-life of `buy-again`."""

import json
from pathlib import Path

import duckdb
import pytest
from commands import SMALL_DEMO

import toccf_cli

SHOP = f"{SMALL_DEMO} --repeats keep"
TWO = "-m trending -m buy-again"


def test_new_rows_come_only_when_named_and_change_no_other(toccf):
    toccf(SHOP)
    text = toccf(f"evaluate {TWO}").stdout
    plain, tests = toccf.results("metrics.csv"), toccf.results("significance.csv")
    assert not any("repeat" in row["metric"] for row in plain)

    printed = toccf.rows(f"evaluate {TWO} --metric repeat-recall,gini,hit --format csv")
    assert {row["metric"] for row in printed} == {"repeat-recall", "gini", "1-call"}
    rows = toccf.results("metrics.csv")
    added = [row for row in rows if row["metric"] in ("repeat-recall", "gini")]
    assert rows == sorted([*plain, *added], key=lambda row: row["model"] != "trending")
    assert toccf.results("significance.csv")[: len(tests)] == tests
    assert "nan" not in json.dumps(rows + toccf.results("significance.csv"))

    row = next(r for r in added if (r["model"], r["metric"]) == ("buy-again", "repeat-recall"))
    assert f"{float(row['value']):.4f}*" in text.partition("repeat and new")[2]
    users = duckdb.read_parquet(str(toccf.workdir / "demo/results/users/buy-again.parquet"))
    count, mean = users.aggregate('count("repeat-recall@5"), avg("repeat-recall@5")').fetchall()[0]
    assert (count, mean) == (int(row["users"]), pytest.approx(float(row["value"])))
    assert count < len(users.fetchall())


def test_a_table_shows_a_metric_as_it_was_asked_for_and_files_keep_its_name(toccf):
    toccf(SMALL_DEMO)
    assert "hr@5 on valid" in toccf("tune -m trending --metric hr@5").stdout
    for command in ("evaluate -m pop", "backtest -m pop --folds 2"):
        text = toccf(f"{command} --metric hr").stdout
        assert "HR@5" in text
        assert "1-call" not in text
        assert {row["metric"] for row in toccf.rows(f"{command} --metric hr --format csv")} == {
            "1-call"
        }


def test_without_repeats_there_is_no_such_table_and_a_note_says_why(toccf):
    toccf(SMALL_DEMO)
    assert "repeat" not in toccf("evaluate -m pop").stdout.lower()
    assert "--repeats keep" in toccf("evaluate -m pop --metric repeat-recall").stdout


def test_one_config_gives_the_table_of_two_data_sets(toccf):
    toccf(SHOP)
    toccf(f"{SHOP} --as other --split last-out --ties file")
    Path("paper.yaml").write_text(
        "evaluate: {layout: wide, metric: [hr, ndcg], k: 10, baseline: best, label: 'tab:a',\n"
        "  names: {buy-again: Again, other: Next & last, hr: HR}}"
    )
    command = f"evaluate -c paper.yaml -d demo -d other {TWO}"
    latex = toccf(f"{command} --format latex").stdout
    for part in (r"{Next \& last (synthetic)}", "{HR@10}", "\nAgain & ", r"\label{tab:a}"):
        assert part in latex
    assert "the file's order" in next(line for line in latex.splitlines() if r"\caption" in line)
    assert latex.count(r"\begin{tabular}") == 1
    assert {row["baseline"] for row in toccf.results("significance.csv")} == {
        "trending",
        "buy-again",
    }
    assert "dataset" in toccf.rows(f"{command} --format csv")[0]
    wide = toccf.rows(f"{command} --format csv --layout wide")
    assert f"{float(wide[1]['other 1-call@10']):.4f}" in latex


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("evaluate --label 'a}b'", "tab:results"),
        ("evaluate --gain-of pop", "--layout wide"),
        ("tune --metric gini@5", "hit"),
    ],
)
def test_bad_choices_name_the_remedy(toccf, line, words):
    assert words in toccf(line, code=2).stderr


def test_one_file_of_outside_lists_is_never_scored_on_several_data_sets(toccf):
    for name in "ab":
        toccf(f"{SMALL_DEMO} --as {name}")
    Path("c.yaml").write_text("evaluate: {lists: {als: als.csv}}")
    for command in ("evaluate", "report", "run"):
        assert "one data set" in toccf(f"{command} -c c.yaml -m pop -d a -d b", code=2).stderr
    for function in (toccf_cli.evaluate, toccf_cli.report, toccf_cli.paired_tests):
        with pytest.raises(toccf_cli.UsageError, match="one data set"):
            function("pop", dataset=["a", "b"], config="c.yaml")


def test_stored_outside_lists_join_a_configs_table_only_when_named(toccf):
    toccf(SHOP)
    toccf("evaluate -m pop --save-lists")
    toccf("evaluate -m pop --lists", f"other={toccf.workdir}/demo/results/lists/pop.csv")
    Path("c.yaml").write_text("models: {pop: {}}")
    for flags, joins in (("", True), ("-c c.yaml", False), ("-c c.yaml --baseline other", True)):
        rows = toccf.rows(f"evaluate {flags} -k 5 --format csv")
        assert ("other" in {row["model"] for row in rows}) == joins


def test_the_report_follows_the_config_and_takes_the_longest_names(toccf):
    dataset, model = "я" * 60, "[*.'" + "ю" * 58
    toccf(SHOP, "--as", dataset)
    settings = {
        "models": {"trending": {}, model: {"kind": "rp3beta", "grid": {"scale": [9, None]}}},
        "tune": {"metric": "hr@5"},
        "evaluate": {"metric": ["recall"], "save_lists": True, "trec": True},
    }
    Path("c.yaml").write_text(json.dumps(settings, ensure_ascii=False), encoding="utf-8")
    toccf("tune -c c.yaml")
    assert {row["metric"] for row in toccf.results("tuning.csv", dataset)} == {"1-call"}
    page = Path(toccf("report -c c.yaml --curve scale --untitled").stdout.strip())
    assert "highest Recall@5" in page.read_text("utf-8")
    assert (page.parent / "figures" / f"{dataset}-curve-scale.pdf").exists()
    toccf("train -c c.yaml --final -m", model)
    assert toccf.rows("recommend -k 1 -m", model)


def half_life(toccf):
    rows = toccf.rows("evaluate -m buy-again -k 5 --format csv")
    return json.loads(rows[0]["params"])["half_life"]


def test_buy_again_gets_the_same_half_life_on_the_spot_and_in_a_blend(toccf):
    toccf(SHOP)
    Path("c.yaml").write_text("models: {blend: {components: [pop]}}")
    on_the_spot = half_life(toccf)
    assert on_the_spot is not None
    toccf("tune -c c.yaml -m blend")
    alone = toccf.results("tuning.csv")
    toccf("tune -c c.yaml -m blend -m buy-again")
    assert toccf.results("tuning.csv")[-1] == alone[-1]
    assert len(toccf.results("tuning.csv")) > 4
    parts = {part["name"]: part["params"] for part in json.loads(alone[-1]["params"])["parts"]}
    assert parts["buy-again"] == {"half_life": on_the_spot}
    toccf("tune -m buy-again --values half_life=3")
    assert half_life(toccf) == 3


def test_under_a_horizon_buy_again_chooses_its_half_life_on_the_spot(toccf):
    """Everyone has left an old favourite for a new one, which a plain count cannot see."""
    days = [(day, "old" if day < 20 else "new") for day in range(1, 29)]
    lines = [f"u{u},{item},2024-02-{day:02}" for u in range(5) for day, item in days]
    Path("log.csv").write_text("\n".join(["user,item,time", *lines]))
    toccf("prepare shop --from log.csv --repeats keep --horizon 1d")
    assert half_life(toccf) is not None


def test_a_backtest_searches_the_half_life_and_tests_against_the_best(toccf):
    toccf(SHOP)
    text = toccf(f"backtest {TWO} --folds 2 --baseline best --workers 1").stdout
    assert "the best other model" in " ".join(text.split())
    assert "Not tuned" not in text
