"""Returns, labels and kinds of event: which rows count as positives."""

from pathlib import Path

import pandas as pd
import pytest
from data.logs import events_of, sample

from toccf_cli.data.options import DataOptions
from toccf_cli.errors import ToccfError
from toccf_cli.workflows.build_data import build

RATINGS = pd.DataFrame(sample(size=120))
ROWS = RATINGS.drop(columns="rating")
N = ROWS.index


@pytest.mark.parametrize("name", ["Quantity", "product_qty", "Lineitem quantity", "UNITS"])
def test_returns_are_dropped_and_counted(prepare, name):
    cells = ["2", "-1", "0", "", "0,5", "-1,000", "(3)", "2-", "1,000", "12"]
    frame = ROWS.assign(**{name: cells * 12})
    prepared = prepare(frame.to_csv())
    assert prepared.events() == events_of(frame[frame[name].isin(["2", "", "0,5", "1,000", "12"])])
    assert prepared.dropped["quantity of 0 or less"] == 60
    assert prepared.manifest.options.quantity == name


@pytest.mark.parametrize("name", ["stock_quantity", "quantity_returned", "price"])
def test_other_numbers_are_no_quantity(prepare, name):
    assert prepare(ROWS.assign(**{name: N % 3 - 1}).to_csv()).events() == events_of(ROWS)


def test_the_options_overrule_an_inferred_quantity(prepare):
    frame = ROWS.assign(qty=N % 4 - 1, boxes=N % 2)
    content = frame.to_csv()
    assert prepare(content, all_rows=True).events() == events_of(frame)
    assert prepare(content, where="qty<0").events() == events_of(frame[frame.qty < 0])
    assert prepare(content, quantity="boxes").events() == events_of(frame[frame.boxes > 0])
    with pytest.raises(ToccfError, match="no column 'box' for --quantity"):
        prepare(content, quantity="box")


def test_what_was_inferred_holds_when_the_log_gains_columns(prepare, tmp_path):
    frame = ROWS.assign(qty=N % 4 - 1)
    Path("log.csv").write_text(frame.rename(columns={"time": "paid"}).to_csv(), "utf-8")
    first = prepare(from_="log.csv")
    wider = frame.assign(quantity=1, paid=frame.time, time=frame.time + 60)
    Path("log.csv").write_text(wider.to_csv(), "utf-8")
    stored = DataOptions.model_validate(first.manifest.options.model_dump())
    assert build(stored, tmp_path).fingerprint == first.fingerprint


def test_a_kind_is_found_however_late_it_comes(prepare):
    Path("log").mkdir()
    pd.concat([ROWS] * 20).assign(event="view").to_csv("log/a.csv")
    assert len(prepare(from_="log").events()) == 2400
    ROWS[:7].assign(event="buy", time=ROWS.time[:7] + 1).to_csv("log/b.csv")
    with pytest.raises(ToccfError, match=r"'view' \(2,400\), 'buy' \(7\)"):
        prepare(from_="log")


def test_a_condition_on_another_column_does_not_say_which_kind_counts(prepare):
    frame = ROWS.assign(action=["view", "buy"] * 60, shop=N % 3, paid=N % 2 * 5)
    with pytest.raises(ToccfError, match="several kinds"):
        prepare(frame.to_csv(), where="shop=1")
    assert prepare(frame.to_csv(), where="paid>0").events() == events_of(frame[1::2])


@pytest.mark.parametrize(
    "columns",
    [
        {"gift": N % 2},
        {"label": "EMI"},
        {"clicked": 1},
        {"type": ["movie", "series"] * 60},
        {"Action": N % 2, "Drama": N % 2},
        {"event": N},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_other_columns_of_a_ratings_log_are_neither_labels_nor_kinds(prepare, columns):
    assert prepare(RATINGS.assign(**columns).to_csv()).events() == events_of(ROWS)


def test_a_label_can_be_the_rating(prepare):
    prepared = prepare(ROWS.assign(label=N % 2).to_csv(), rating="label", rating_above=0.0)
    assert prepared.events() == events_of(ROWS[1::2])
