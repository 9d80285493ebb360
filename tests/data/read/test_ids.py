"""Cells that are not the IDs that they seem to be: missing values, rounded numbers and lists."""

import numpy as np
import pandas as pd
import pytest
from data.logs import START, events_of

from toccf_cli.errors import ToccfError

N = np.arange(240)
ROWS = pd.DataFrame({"user": N % 31 + 1, "item": N % 80 + 1, "time": START + N * 600}).astype(
    {"user": str, "item": str}
)


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("marker", ["\\N", "NULL", "#N/A"])
def test_a_null_marker_is_missing_even_once(prepare, role, marker):
    prepared = prepare(ROWS.assign(**{role: ROWS[role].where(N > 0, marker)}).to_csv())
    assert prepared.events() == events_of(ROWS[1:])
    assert prepared.dropped["no user or no item"] == 1


@pytest.mark.parametrize("word", ["NULL", "null", "None", "NA", "nan", "guest", "-1"])
def test_a_placeholder_with_many_events_is_missing(prepare, word):
    prepared = prepare(ROWS.assign(user=ROWS.user.where(N % 4 > 0, word)).to_csv())
    assert prepared.events() == events_of(ROWS[N % 4 > 0])
    assert prepared.dropped["no user or no item"] == 60
    assert prepared.manifest.columns[0].distinct == 31


@pytest.mark.parametrize("word", ["null", "None", "nan", "undefined"])
def test_a_program_s_word_for_nothing_is_missing_among_codes(prepare, word):
    prepared = prepare(ROWS.assign(item=ROWS.item.where(N > 0, word)).to_csv())
    assert prepared.events() == events_of(ROWS[1:])


def test_a_placeholder_with_as_many_events_as_others_is_an_id(prepare):
    frame = ROWS.replace({"user": {"1": "None", "2": "NA"}})
    assert prepare(frame.to_csv()).events() == events_of(frame)


def test_a_null_marker_is_filled_down(prepare):
    frame = ROWS.assign(order=N // 2, user=(N // 2 % 31 + 1).astype(str))
    content = frame.assign(user=frame.user.where(N % 2 == 0, "\\N")).to_csv()
    assert prepare(content, fill_down="order").events() == events_of(frame)


def test_an_id_of_0_must_stand_out(prepare):
    def log(most):
        items = np.repeat(np.arange(99), [most, *(200 // n for n in range(2, 100))])
        rows = np.arange(len(items))
        return pd.DataFrame({"user": rows % 50, "item": items, "time": START + rows * 600})

    assert prepare(frame=log(200), strict=True).events() == events_of(log(200))
    with pytest.raises(ToccfError, match="The item '0' in 'item' has 900 of"):
        prepare(frame=log(900))


ISBNS = 9_780_000_000_000 + N % 80 * 1_234_567
NARROW = (2**24 + N % 80).astype(np.float32)
ROUNDED = {
    "excel": [f"{n:.5E}" for n in ISBNS],
    "decimal commas": [f"{n:.2E}".replace(".", ",") for n in ISBNS],
    "no decimals": [f"{n:.0E}" for n in ISBNS],
    "printf": [f"{n // 10**5:g}" for n in ISBNS],
    "float32": NARROW,
    "float32 as text": [f"{n:.1f}" for n in NARROW],
    "float32 as pandas writes it": [str(n) for n in NARROW],
    "float64": (2**60 + N % 80).astype(float),
}


@pytest.mark.parametrize("form", ROUNDED)
def test_rounded_ids_are_refused(prepare, form):
    with pytest.raises(ToccfError, match="a long ID that was rounded"):
        prepare(frame=ROWS.assign(item=ROUNDED[form]))


EXACT = {
    "r": [f"{1 + n % 80 / 10:.1f}e+06" for n in N],
    "every digit": [f"{n:.12E}" for n in ISBNS],
    "floats as text": [f"{2**24 + n % 80}.0" for n in N],
    "names": [f"RED MUG {n % 80}" for n in N],
    "authors": [f"Smith{n % 9}, Ann{n % 8}" for n in N],
    "compound keys": [f"P{n % 20}|V{n % 3}" for n in N],
    "one title in brackets": ["[Live, 1999]", *ROWS.item[1:]],
}


@pytest.mark.parametrize("form", EXACT)
def test_ids_that_only_resemble_faults_are_read(prepare, form):
    frame = ROWS.assign(item=EXACT[form])
    assert prepare(frame.to_csv()).events() == events_of(frame)


def test_small_float32_ids_are_exact(prepare):
    assert prepare(frame=ROWS.astype({"item": "float32"})).events() == events_of(ROWS)


BASKETS = [[f"P{(n * step) % 23}" for step in (1, 2, 5)[: 1 + n % 3]] for n in N]


@pytest.mark.parametrize("write", [" ".join, ",".join, "; ".join, "|".join, str, list])
def test_a_list_in_a_cell_is_refused(prepare, write):
    with pytest.raises(ToccfError, match="is a list in one cell"):
        prepare(frame=ROWS.assign(item=[write(basket) for basket in BASKETS]))


@pytest.mark.parametrize(("item", "cause"), [("[20, 21]", "a list"), ("9.78031E+12", "rounded")])
def test_one_faulty_id_is_enough(prepare, item, cause):
    with pytest.raises(ToccfError, match=cause):
        prepare(frame=ROWS.assign(item=ROWS.item.where(N > 0, item)))


def test_ids_that_differ_by_case_are_distinct_and_warned_of(prepare):
    frame = ROWS.assign(item=ROWS.item + np.where(N % 3, "A", "a"))
    prepared = prepare(frame.to_csv())
    assert prepared.events() == events_of(frame)
    assert "'10A' and '10a' count as different items" in prepared.manifest.warnings[0]
