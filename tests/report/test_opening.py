"""The report's first page, against the files that hold the same figures."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest
from report.samples import by_skill
from shop_logs import MONEY, SHOP, orders

import toccf_cli
from toccf_cli.evaluation.examples import example_lists
from toccf_cli.report import drawing
from toccf_cli.report import html as report_page
from toccf_cli.report.opening import opening_of

MODELS = "-m pop -m buy-again -k 5"
IN_TIME = {"split": "chronological"}


@pytest.fixture
def shop(toccf, monkeypatch):
    for module in (drawing, report_page):
        monkeypatch.setattr(module, "save", lambda *_: b"")
    orders().to_csv("orders.csv", index=False)
    return toccf


def first_page(path):
    """Returns the text before the statistics, and the items of each example."""
    page = Path(path).read_text("utf-8")
    assert "customer-u" not in page
    assert "<i>" not in page and "<b>" not in page
    markup, _, rest = page.partition("<body>")[2].partition("The statistics</h1>")
    assert "95% CI" in rest

    def text(markup):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())

    lists = re.findall("<ol>(.*?)</ol>", markup, re.DOTALL)
    return text(markup), [[text(item) for item in each.split("</li>")[:-1]] for each in lists]


def test_it_tells_the_backtests_figures_and_real_lists_without_statistics(shop):
    shop(f"{SHOP} {MONEY} --catalog orders.csv")
    shop(f"backtest {MODELS} --folds 3 --stale 2 --save-lists")
    text, examples = first_page(shop(f"report {MODELS}").stdout.strip())
    assert not re.search(r"NDCG|recision|ecall|signific|interval|Holm|@|\bp [<=]", text)

    results = shop.workdir / "shop" / "results"
    rows = pd.read_csv(results / "backtest-summary.csv")
    means = rows[rows.age == 0].pivot(index=["model", "group"], columns="metric", values="value")
    assert "buy-again made the best lists" in text
    everyone, uk = means.loc["buy-again", "all"], means.loc["buy-again", "Country=UK"]
    assert f"{5 * everyone.precision:.2f} of 5 items on a list were bought" in text
    assert f"{everyone.value:,.2f} was spent" in text
    assert re.search(rf"UK † \d+ {5 * uk.precision:.2f} {uk.value:,.2f}", text)
    assert "<b>50% & $x_1" in text
    assert "not sales that they caused" in text

    aged = rows.query("model == 'buy-again' and group == 'all' and metric == 'precision'")
    by_age = aged[(aged.age == 0) | (aged.history == "as-fitted")].value
    weeks = (by_age.expanding().mean() >= 0.95 * by_age.iloc[0]).cumprod().sum()
    assert f"Every {weeks} weeks is" in text if weeks > 1 else "Every week is" in text

    log, lists = orders(), pd.read_csv(results / "backtest-lists" / "buy-again.csv")
    cut = pd.Timestamp(lists.cut.max()).timestamp()
    earlier, later = (
        set(zip(lines.user, lines.item, strict=True))
        for lines in (log[log.time < cut], log[log.time.between(cut, cut + 7 * 86_400 - 1)])
    )
    real = [
        [
            f"<i>Thing</i> {item[1:]}"
            + " ✓" * ((user, item) in later)
            + " (again)" * ((user, item) in earlier)
            for item in items
        ]
        for user, items in lists[lists.cut == lists.cut.max()].groupby("user").item
    ]
    assert len(examples) == 3
    assert all(example in real for example in examples)


def test_without_a_backtest_or_money_it_says_what_is_missing(shop):
    orders().drop(columns="Quantity").to_csv("orders.csv", index=False)
    shop("prepare shop --from orders.csv")
    text, examples = first_page(toccf_cli.report("pop"))
    assert "Only pop was tried" in text
    assert "toccf backtest --horizon 7d --stale 4" in text
    assert not re.search("spent|bought|customer", text)
    assert examples[0][0].startswith("item i")
    titles = orders()[["item", "Name"]].drop_duplicates()
    _, examples = first_page(toccf_cli.report("pop", catalog=titles, title_column="Name"))
    assert examples[0][0].startswith("<i>Thing</i>")


@pytest.mark.parametrize(("skill", "verdict"), [(0.2, "too much to be"), (0.49, "could be")])
def test_a_lead_is_called_luck_unless_it_holds_against_the_next_best(skill, verdict):
    evaluation = by_skill({"trending": 0, "bpr": skill, "tsl": 0.5}, options=IN_TIME)
    finding = opening_of(evaluation, [], [], {}).findings()[0]
    assert "trending" not in finding
    assert finding.endswith(f"{verdict} luck.")


def test_the_same_users_are_shown_however_their_lists_did():
    evaluation = by_skill({"pop": 0, "tsl": 1}, options=IN_TIME)
    poor, good = example_lists(
        evaluation.task, {m.name: m.lists for m in evaluation.models}
    ).values()
    assert [each[:2] for each in poor] == [each[:2] for each in good]
    assert 0 < poor[0].history_length < poor[2].history_length


def test_a_benchmarks_report_opens_with_the_statistics():
    for options in ({"split": "paper"}, {"split": "last-out"}, {"targets": "every"}):
        assert opening_of(by_skill({"pop": 0}, options=options), [], [], {}) is None


def test_the_first_page_warns_of_a_core_and_the_commands_keep_the_periods(shop):
    shop(f"{SHOP} --core 2")
    shop("tune -m icf-cosine --values neighbors=2,20 --periods 2")
    shop("report --out report.html")
    page = re.sub("<[^>]*>", "", Path("report.html").read_text("utf-8"))
    assert "who is in the data (--core 2)" in page.partition("The statistics")[0]
    assert "--periods 2" in page
