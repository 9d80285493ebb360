"""A log with signals, through the commands."""

import re

import pytest
from commands import ROOT
from signal_logs import START, browsing, write_log

from toccf_cli.data.interactions import DAY
from toccf_cli.models.ranker import forest, trainer

ROWS = browsing()
END = START + 50 * DAY
EARLIER = [row for row in ROWS if row[3] < END]
PREPARE = "prepare shop --from events.csv --target action=buy --horizon 7d --repeats drop"


@pytest.fixture
def shop(toccf, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "FORESTS", 1)
    monkeypatch.setattr(forest, "ROUNDS", 10)
    write_log(tmp_path, EARLIER)
    assert re.search(r"Kinds of event.*cart +0 +\d", toccf(PREPARE).stdout, re.DOTALL)
    return toccf


def test_a_history_brings_signals_and_a_late_purchase_is_a_repeat(shop, tmp_path):
    shop("train -m recently-seen -m ease -m ranker --final --workers 1")
    bought = {item for _, item, kind, _ in EARLIER if kind == "buy"}
    first, second, *_ = sorted({row[1] for row in EARLIER} - bought)
    fresh = [("new", first, "view", END + n) for n in (0, 10**6)]
    fresh += [("new", second, "view", END), ("new", second, "buy", END), ("new", "i0", "zoom", END)]
    write_log(tmp_path, fresh, "fresh.csv")
    for model in ("recently-seen", "ranker"):
        rows = shop.rows(f"recommend -m {model} --history fresh.csv --explain -k 400")
        (row,) = (row for row in rows[:3] if row["item"] == first)
        assert "viewed it twice this week" in row.values()
        assert second not in {row["item"] for row in rows}
    result = shop("recommend -m ease --history fresh.csv")
    assert "never saw their kind: such as 'zoom'" in result.stderr


def test_the_log_as_a_history_changes_no_list(shop):
    shop("train -m ease --set signal_weight=0.5 --final")
    lists = shop.rows("recommend -m ease --explain")
    assert {row["user"] for row in lists} == {row[0] for row in EARLIER}
    assert shop.rows("recommend -m ease --explain --history events.csv") == lists


def test_a_bare_tune_searches_the_weight_only_where_there_are_signals(shop):
    shop("tune -m rp3beta --periods 1 --workers 1")
    weights = {
        re.search(r'weight": ?([\d.]+)', row["params"])[1]
        for row in shop.results("tuning.csv", "shop")
    }
    assert weights == {"0.0", "0.1", "0.5"}
    shop(PREPARE.replace("--target", "--where"))
    shop("tune -m rp3beta --periods 1 --workers 1")
    assert all(
        re.search(r'weight": ?0\.0', row["params"]) for row in shop.results("tuning.csv", "shop")
    )


def test_the_report_says_what_the_signals_were_worth(shop):
    shop("train -m ranker --workers 1")
    shop("report --workers 1")
    page = (shop.workdir / "shop" / "results" / "report.html").read_text(encoding="utf-8")
    table = page[page.index("What the signals were worth to ranker") :]
    without, with_signals = map(float, re.findall(r"\d\.\d{4}", table)[:2])
    scores = {
        row["model"]: float(row["value"])
        for row in shop.results("metrics.csv", "shop")
        if (row["group"], row["metric"], row["k"]) == ("all", "ndcg", "5")
    }
    assert with_signals == pytest.approx(scores["ranker"], abs=1e-4) and with_signals > 2 * without
    assert "recently-seen" in scores and "ranker without signals" not in scores


def test_the_manuals_model_reads_fresh_signals_in_a_stale_backtest(shop, tmp_path):
    page = (ROOT / "docs" / "signals.md").read_text(encoding="utf-8")
    (tmp_path / "carted.py").write_text(re.search("```python\n(.*?)```", page, re.DOTALL)[1])
    shop("models --check carted.py:MODEL")
    shop("backtest -m carted.py:MODEL --folds 2 --stale 1 --workers 1")
    recall = {
        (row["age"], row["history"]): float(row["value"])
        for row in shop.results("backtest-summary.csv", "shop")
        if (row["model"], row["group"], row["metric"], row["k"]) == ("carted", "all", "recall", "5")
    }
    assert recall["0", "fresh"] >= recall["1", "fresh"] > recall["1", "as-fitted"] + 0.2


def test_a_refresh_notices_what_goes_wrong_with_one_kind(shop, tmp_path):
    shop("train -m recently-seen --final")
    later = [row for row in ROWS if row[3] >= END]
    write_log(tmp_path, EARLIER + [(u, i, k.replace("buy", "order"), t) for u, i, k, t in later])
    assert re.search("only 0 of .* are targets.*--force kinds", shop("refresh", code=1).stderr)
    write_log(tmp_path, EARLIER + [row for row in later if row[2] != "cart"])
    assert "of the kind 'cart'" in shop("refresh", code=1).stderr
    write_log(tmp_path, [r for n, r in enumerate(ROWS) if r[2] != "buy" or r[3] > END or n % 4])
    assert "among the targets, " in shop("refresh", code=1).stderr
    write_log(tmp_path, ROWS)
    shop("refresh")
    assert {row["model"] for row in shop.results("refresh.csv", "shop")} >= {"recently-seen"}
    write_log(tmp_path, [*ROWS, ("late", "i7", "view", ROWS[-1][3] + 10**6)])
    shop("refresh")
    assert shop.rows("recommend -m recently-seen --user late")[0]["item"] == "i7"


def test_a_blend_takes_a_component_that_reads_signals(shop, tmp_path):
    config = "models:\n  blend: {components: [ease]}\n  ease: {signal_weight: 0.5, grid: {}}\n"
    (tmp_path / "blend.yaml").write_text(config)
    shop("tune -c blend.yaml -m blend --periods 1 --workers 1")
    rows = shop.rows("recommend -c blend.yaml -m blend --explain")
    assert {row["user"] for row in rows} == {row[0] for row in EARLIER}


def test_under_a_window_the_log_as_a_history_changes_no_list(shop):
    shop(f"{PREPARE} --window 15")
    shop("train -m recently-seen --final")
    lists = shop.rows("recommend -m recently-seen")
    again = shop.rows("recommend -m recently-seen --history events.csv")
    users = {row["user"] for row in lists}
    assert [row for row in again if row["user"] in users] == lists
