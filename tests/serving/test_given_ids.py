"""An ID means the same to `prepare` and to every argument that names users or items."""

import pandas as pd
import polars as pl
import pytest
from data.logs import START

import toccf_cli

# User 150 has items 1 and 2; the others have 1 to 5, with fewer for each later item.
PAIRS = [(150, 1), (150, 2)] + [
    (user, item) for user in range(10) for item in range(1, 6 - user % 4)
]
LOG = pd.DataFrame(PAIRS, columns=["user", "item"], dtype=float).assign(
    time=lambda f: START + f.index
)


@pytest.mark.parametrize(("through", "ending"), [("frame", ""), ("csv", ".0")])
@pytest.mark.parametrize("library", [pd, pl])
def test_float_ids_are_those_of_the_log(toccf, library, through, ending):
    LOG.to_csv("log.csv", index=False)
    toccf_cli.prepare("shop", LOG if through == "frame" else "log.csv")
    model = toccf_cli.load_model("pop")

    def items(*users, **options):
        rows = model.recommend(*users, **options)
        assert {row["user"] for row in rows} == {"150" + ending}
        return [float(row["item"]) for row in rows]

    assert items(150.0) == items(library.Series([150.0, None])) == items(iter([150.0])) == [3, 4, 5]
    fresh = library.DataFrame({"user": [150.0], "item": [3.0], "time": [START + 99]})
    assert items(history=fresh) == items(history={150.0: [3.0]}) == [4, 5]
    assert items(150.0, allow=[4.0, 5.0], deny=library.DataFrame({"item": [4.0]})) == [5]
    for titles in ({3.0: "Mug"}, library.DataFrame({"item": [3.0], "title": ["Mug"]})):
        assert model.recommend(150.0, 1, titles=titles)[0]["title"] == "Mug"


def test_a_frame_is_not_decoded_as_the_log_was(toccf):
    named = LOG.assign(item=LOG.item.map({1: "tea", 2: "milk", 3: "café", 4: "jam", 5: "oil"}))
    named.to_csv("log.csv", index=False, encoding="cp1252")
    toccf_cli.prepare("shop", "log.csv", encoding="cp1252")
    fresh = pd.DataFrame({"user": ["150.0"], "item": ["café"]})
    assert [row["item"] for row in toccf_cli.recommend("pop", history=fresh)] == ["jam", "oil"]


def test_a_list_of_another_kind_of_id_is_refused_but_one_of_new_items_is_not(toccf):
    toccf_cli.prepare("shop", LOG)
    model = toccf_cli.load_model("pop")
    with pytest.raises(toccf_cli.ToccfError, match="Write the IDs that the log uses"):
        model.recommend(deny=[f"SKU-{n}" for n in range(20)])
    assert model.recommend(deny=range(100, 120)) == model.recommend()
    assert [row["item"] for row in model.recommend(150, deny={150: [3], 1: [4]})] == ["4", "5"]
