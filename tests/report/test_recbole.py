"""The export for RecBole holds exactly the split, in a form that its reader takes whole."""

import csv
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest
from commands import SMALL_DEMO
from items import boutique

import toccf_cli
from toccf_cli.report.recbole import token


def read(path):
    """Reads a file as RecBole does, and decodes its IDs."""
    frame = pd.read_csv(path, delimiter="\t", dtype=str, engine="python")
    frame.columns = [name.partition(":")[0] for name in frame.columns]
    return frame.map(unquote, na_action="ignore")


def test_each_row_has_what_came_before_it_and_nothing_later(toccf):
    users = ["NA", 'say "hi"', "a\tb", "100%20"]
    items = ["null", "[PAD]", "tea pot", "é\u00a0é", "x"]
    with Path("log.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(u, i, 1_700_000_000 + n) for u in users for n, i in enumerate(items)]
        csv.writer(file).writerows([("user", "item", "time"), *rows])
    toccf("prepare log --from log.csv --split last-out --valid-as refit --verbatim-ids")
    folder = Path(toccf("export --format recbole --out out --max-history 2").stdout.strip())
    places = {"train": [0, 1, 2], "refit": [0, 1, 2, 3], "valid": [3], "test": [4]}
    for part, numbers in places.items():
        plain = read(folder / f"log.{part}.inter")[["user_id", "item_id", "timestamp"]]
        expected = [(u, items[n], str(1_700_000_000 + n)) for u in users for n in numbers]
        assert sorted(plain.itertuples(index=False, name=None)) == sorted(expected)
        found = read(folder / f"log.seq-{part}.inter")[["user_id", "item_id", "item_id_list"]]
        expected = [(u, items[n], " ".join(items[:n][-2:])) for u in users for n in numbers if n]
        assert sorted(found.itertuples(index=False, name=None)) == sorted(expected)
    assert "MAX_ITEM_LIST_LENGTH: 2" in Path("out/sequential.yaml").read_text()
    assert len(token("tea pot").split()) == 1

    toccf("prepare log --from log.csv --split last-out --valid-as history --verbatim-ids")
    assert toccf_cli.export("out", max_history=0) == folder
    assert {file.name.split(".")[1] for file in folder.iterdir()} == {"train", "valid", "test"}


@pytest.mark.parametrize("split", ["--split chronological", "--split next-item --targets every"])
def test_its_targets_come_back_as_perfect_lists(toccf, split):
    toccf(f"{SMALL_DEMO} {split}")
    toccf("export --out out")
    lists = read("out/demo/demo.test.inter")[["list_id", "item_id"]]
    lists.columns = ["user", "item"]
    rows = toccf_cli.evaluate("oracle", k=100, lists={"oracle": lists})
    (recall,) = (row for row in rows if (row["group"], row["metric"]) == ("all", "recall"))
    known = lists["item"].isin(read("out/demo/demo.refit.inter")["item_id"])
    assert recall["users"] == lists["user"].nunique()
    assert recall["value"] == pytest.approx(known.groupby(lists["user"]).mean().mean())


def test_the_table_of_items_has_the_features(toccf, tmp_path):
    boutique.write(tmp_path / "orders.csv", boutique.orders(), ("user", "item", "time"))
    boutique.write(tmp_path / "products.csv", boutique.products())
    features = "--features title --features brand --features price"
    toccf(f"prepare shop --from orders.csv --catalog products.csv {features}")
    toccf("export --out out --max-history 0")
    header = Path("out/shop/shop.item").read_text().splitlines()[0].split("\t")
    assert header == ["item_id:token", "title:token_seq", "brand:token_seq", "price:float"]
    table = read("out/shop/shop.item").set_index("item_id")
    assert len(table) == len(boutique.products())
    for item, _, brand, price, *_ in boutique.products():
        assert table.brand[item] == brand
        assert float(table.price[item]) == pytest.approx(float(price))
