"""An entry in the table of roles, and its option, are all it takes for events to keep a column."""

import numpy as np
import pandas as pd
import pytest
from data.logs import sample

from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.columns import ROLES, Role
from toccf_cli.data.read.database import session
from toccf_cli.data.read.ingest import read_log
from toccf_cli.errors import ToccfError

ROWS = pd.DataFrame(sample(size=60)).drop(columns="rating")
ROWS = ROWS.assign(Country=["UK", "", "FR"] * 20, Price=["2.5", "1", "0,5", ""] * 15)


class Options(DataOptions):
    region: str | None = None
    cost: str | None = None


@pytest.fixture
def read(monkeypatch, tmp_path):
    monkeypatch.setitem(ROLES, "region", Role(({"country"},), "text"))
    monkeypatch.setitem(ROLES, "cost", Role(carried_as="number"))

    def read(*frames, **options):
        for n, frame in enumerate(frames):
            frame.to_csv(tmp_path / f"{n}.csv")
        options = Options(name="shop", from_=str(tmp_path / "*.csv"), ties="file", **options)
        with session() as (db, scratch):
            return read_log(db, scratch, options, None).events

    return read


def test_text_becomes_codes_and_numbers_become_floats(read):
    events = read(ROWS[:40], ROWS[30:], cost="Price")
    assert list(events.labels["region"]) == ["", "FR", "UK"]
    assert list(events.labels["region"][events.columns["region"]]) == list(ROWS.Country)
    np.testing.assert_array_equal(events.columns["cost"], [2.5, 1, 0.5, np.nan] * 15)


def test_a_role_without_a_column_is_not_carried(read):
    assert read(ROWS.drop(columns="Country")).columns == {}


def test_events_that_differ_in_a_carried_column_are_not_copies(read):
    assert len(read(ROWS, ROWS.assign(Country="DE"))) == 120


def test_a_cell_that_is_no_number_is_refused(read):
    with pytest.raises(ToccfError, match="line 3 has 'free' where a plain number"):
        read(ROWS.replace({"Price": {"1": "free"}}), cost="Price")
