"""An ID means the same in a log, a history, a catalogue and a Python value."""

from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from data.logs import START
from data.read import side_files

from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.catalogs import read_catalog, read_titles
from toccf_cli.data.read.histories import read_history
from toccf_cli.data.read.id_text import id_texts
from toccf_cli.errors import ToccfError

COLUMNS = {
    "floats": (pd.Series([150.0, None, 2.5, 1e22, -0.0]), ["150", "2.5", "1e+22", "0"]),
    "narrow floats": (pd.Series([150, 0.1], dtype="float32"), ["150", "0.1"]),
    "nullable": (pd.Series([2**60 + 1, None], dtype="Int64"), [str(2**60 + 1)]),
    "categories": (pd.Series([150.0, 7.0], dtype="category"), ["150", "7"]),
    "mixed": (pd.Series([150.0, "007", 7, np.nan, ""], dtype=object), ["150", "007", "7"]),
    "long": (pd.Series([10**45 + 1, 2], dtype=object), [str(10**45 + 1), "2"]),
    "decimals": (pd.Series([Decimal("100.00"), Decimal("2.50")]), ["100", "2.5"]),
    "bytes": (pd.Series([b"caf\xc3\xa9", b"\xff\x01", b"\0\x07"]), ["café", "0xff01", "0x0007"]),
    "uuids": (pd.Series([UUID(int=1)]), [str(UUID(int=1))]),
    "polars floats": (pl.Series([150.0, None, float("nan"), 0.5]), ["150", "0.5"]),
    "polars decimals": (
        pl.Series([Decimal("100"), Decimal("0.50"), Decimal(0)], dtype=pl.Decimal(20, 4)),
        ["100", "0.5", "0"],
    ),
    "polars truths": (pl.Series([True, False]), ["true", "false"]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_and_its_values_give_the_same_ids(kind):
    column, expected = COLUMNS[kind]
    assert id_texts(column) == expected
    assert side_files.read_ids(column.to_frame("item"), *expected) == expected


@pytest.mark.parametrize("library", [pd, pl])
def test_a_history_frame_is_not_decoded_like_the_data_set_s_file(library):
    frame = library.DataFrame({"user": [150.0], "item": ["café"], "time": [START]})
    users, items, times, _ = read_history(frame, DataOptions(encoding="cp1252", separator=";"))
    assert (list(users), list(items), list(times)) == (["150"], ["café"], [START * 10**6])


def test_a_catalogue_is_text_from_a_file_or_a_frame(tmp_path):
    frame = pd.DataFrame({"sku": [7.0, None, 9.0], "In Stock": [1, 1, None], "name": list("abc")})
    (tmp_path / "items.csv").write_text("Stock\n\nsku;In Stock;name\n7;1;a\n;1;b\n9;;c\n")
    items = side_files.items("7", "9")
    for source in (frame, tmp_path / "items.csv"):
        found = read_catalog(source, {"in_stock": "--only", "name": "--cap"}, items)
        assert found == {"in_stock": {"7": "1", "9": ""}, "name": {"7": "a", "9": "c"}}
        assert read_titles(source, items) == {"7": "a", "9": "c"}
        with pytest.raises(ToccfError, match=r"no column 'stock'.*'In Stock' is nearest"):
            read_catalog(source, {"stock": "--only"}, items)
