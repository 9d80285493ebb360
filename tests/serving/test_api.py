"""The Python API, against the commands."""

import re
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest
from commands import ROOT, csv_rows
from serving.shop import EVENTS, column, seen_by, without_user, write_log

import toccf_cli

NAMES = ["user", "item", "time"]
FRAMES = {
    "pandas": lambda events: pandas.DataFrame(events, columns=NAMES),
    "polars": lambda events: polars.DataFrame(events, NAMES, orient="row"),
}


@pytest.fixture(scope="module")
def model(shop):
    return toccf_cli.load_model("tsl", workdir=shop.workdir)


def test_the_stable_names_exist_and_are_documented():
    manual = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    methods = [name for name in vars(toccf_cli.Model) if not name.startswith("_")]
    assert all(hasattr(toccf_cli, name) for name in toccf_cli.__all__)
    assert [name for name in [*toccf_cli.__all__, *methods] if f"`{name}" not in manual] == []


def test_the_manuals_example_runs(toccf, tmp_path):
    write_log(tmp_path / "orders.csv", header=("customer", "product", "date"))
    manual = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert names["model"].final
    assert len(csv_rows(Path("lists.csv").read_text(encoding="utf-8"))) == 620


def test_a_path_and_both_kinds_of_frame_give_the_same_data(toccf, tmp_path):
    sources = [write_log(tmp_path / "log.csv"), "log.csv", ["log.csv"]]
    sources += [make(EVENTS) for make in FRAMES.values()]
    manifests = [toccf_cli.prepare("shop", source, split="chronological") for source in sources]
    assert len({manifest["fingerprint"] for manifest in manifests}) == 1
    other = toccf_cli.prepare("shop", "log.csv", as_="other", split="paper")
    assert other["fingerprint"] != manifests[0]["fingerprint"]
    assert (toccf.workdir / "other" / "data").is_dir()


def test_an_experiment_gives_the_commands_figures(toccf, tmp_path):
    toccf_cli.prepare("shop", write_log(tmp_path / "log.csv"), workdir=tmp_path / "api")
    values = {"regularization": np.array([1.0, 100.0])}
    tuned = toccf_cli.tune("ease", values=values, workdir="api")
    trained = toccf_cli.train(["tsl"], params={"T": np.int64(2)}, seed=3, workdir="api")
    rows = toccf_cli.evaluate(["ease", "tsl"], k=(3, 5), workdir="api")
    assert tuned["ease"]["params"]["regularization"] in (1, 100)
    assert 0 < tuned["ease"]["valid_score"] <= 1
    assert (trained["tsl"]["params"]["T"], trained["tsl"]["seeds"]) == (2, [3])
    assert toccf_cli.tune("crowd", values={"count": "uptake"}, workdir="api").keys() == {"crowd"}

    toccf("prepare shop --from log.csv")
    toccf("tune -m ease --values regularization=1,100")
    toccf("train -m tsl --set T=2 --seed 3")
    printed = toccf.rows("evaluate -m ease -m tsl -k 3,5 --format csv")
    assert column(rows, "value") == [float(value) for value in column(printed, "value")]
    assert [list(row) for row in rows] == [list(row) for row in printed]
    assert {type(value) for value in column(rows, "k")} == {int}


def test_lists_are_the_commands(shop, model, tmp_path):
    rows = model.recommend(["7", "NA"], 3)
    printed = shop.rows("recommend -m tsl --user 7 --user NA -k 3 --raw")
    assert column(rows, "item") == column(printed, "item")
    assert column(rows, "score") == [float(np.float32(row["score"])) for row in printed]
    assert [type(value) for value in rows[0].values()] == [str, int, str, float]
    assert toccf_cli.recommend("tsl", ["7", "NA"], 3, workdir=shop.workdir) == rows
    similar = shop.rows("similar 7 -m tsl --raw")
    assert column(model.similar(7), "similar") == column(similar, "similar")
    assert model.recommend_to_file(tmp_path / "lists.csv", k=2) == 124
    written = (tmp_path / "lists.csv").read_text(encoding="utf-8")
    assert written == shop("recommend -m tsl -k 2").stdout


def test_a_model_loads_from_its_folder(model, copied):
    loaded = toccf_cli.load_model(copied)
    assert (loaded.name, loaded.final, loaded.params["T"]) == ("tsl", True, 10)
    assert loaded.recommend() == model.recommend()


def test_numbers_stand_for_their_text(model):
    assert model.recommend(np.int64(7)) == model.recommend(7) == model.recommend("7")
    assert model.recommend(pandas.Series([17850.0])) == model.recommend("17850.0")
    titles = pandas.Series({7: "Seven"})
    (row,) = model.recommend(cold=True, allow=polars.Series([7, -5]), deny={-5}, titles=titles)
    assert (row["item"], row["title"]) == ("7", "Seven")
    assert model.recommend([]) == []


@pytest.mark.parametrize("library", FRAMES)
def test_a_history_may_be_a_frame(model, library):
    frame = FRAMES[library]([("new", item, time) for user, item, time in EVENTS if user == "NA"])
    assert without_user(model.recommend(history=frame)) == without_user(model.recommend("NA"))


def test_a_history_may_be_a_dict(shop):
    model = toccf_cli.load_model("pop", workdir=shop.workdir)
    rows = model.recommend(history={"new": seen_by("NA"), "nobody": [], "one": "007"})
    assert without_user(rows[:10]) == without_user(model.recommend("NA"))
    assert without_user(rows[10:20]) == without_user(model.recommend(cold=True))
    assert "007" in column(rows[10:20], "item")
    assert "007" not in column(rows[20:], "item")


def test_errors_are_toccf_errors(model, toccf):
    with pytest.raises(toccf_cli.ToccfError, match=r"nearest ID is '17850\.0'"):
        model.recommend(17850)
    for bad in ({"k": 0}, {"k": 2.5}, {"history": ["007"]}):
        with pytest.raises(toccf_cli.UsageError):
            model.recommend(**bad)
    with pytest.raises(toccf_cli.UsageError, match="rating_above"):
        toccf_cli.prepare("shop", "log.csv", rating_abov=3)
    with pytest.raises(toccf_cli.UsageError, match="not a log"):
        toccf_cli.prepare("shop", {"user": []})
    with pytest.raises(toccf_cli.UsageError, match="not a log"):
        toccf_cli.prepare("shop", EVENTS)
