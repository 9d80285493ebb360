"""Which model recommends, and saved models on their own."""

import json

import pytest
from commands import csv_rows
from serving.shop import EVENTS, USERS, column, seen_by, write_log


@pytest.fixture
def prepared(toccf, tmp_path):
    write_log(tmp_path / "log.csv", [*EVENTS, ("latecomer", "7", 1_710_000_000)])
    toccf("prepare shop --from log.csv --repeats drop")
    return toccf


def test_the_final_model_recommends_and_is_never_scored(prepared):
    prepared("tune -m ease --values regularization=1,2")
    scored = prepared("evaluate -m ease --format csv").stdout
    before = prepared("recommend --evaluated --user latecomer", code=1).stderr
    assert "Using ease: the evaluated model, fitted on train and valid" in before
    assert "needs `train --final`" in before

    prepared("train --final -m ease")
    result = prepared("recommend --raw")
    assert "Using ease: the final model" in result.stderr
    assert "Warning" not in result.stderr
    rows = csv_rows(result.stdout)
    assert set(column(rows, "user")) == {*USERS, "latecomer"}
    assert not any(row["item"] in seen_by(row["user"]) for row in rows)
    assert prepared("evaluate -m ease --format csv").stdout == scored

    prepared("train -m ease --set regularization=50")
    assert "other parameters than its last choice" in prepared("recommend --cold").stderr


def test_a_final_model_alone_cannot_be_evaluated(prepared):
    prepared("train --final -m ease")
    assert "not fitted" in prepared("evaluate -m ease", code=1).stderr


def test_the_default_is_the_best_on_valid(prepared):
    prepared("tune -m ease -m rp3beta -m trending")
    best = [row for row in prepared.results("tuning.csv", "shop") if row["best"].lower() == "true"]
    winner = max(best, key=lambda row: float(row["value"]))["model"]
    assert f"Using {winner}:" in prepared("recommend --cold").stderr


def test_only_a_baseline_is_tuned_on_the_spot(prepared):
    assert "No model is fitted" in prepared("recommend", code=1).stderr
    assert "run `toccf tune -m tsl`" in prepared("recommend -m tsl", code=1).stderr
    assert "fitted just now" in prepared("recommend -m trending --user latecomer").stderr


def test_without_a_final_model_the_lists_are_those_that_one_would_give(prepared):
    prepared("tune -m ease --values regularization=1,2")
    result = prepared("recommend --raw")
    assert "fitted just now on every event" in result.stderr
    assert set(column(csv_rows(result.stdout), "user")) == {*USERS, "latecomer"}
    prepared("train --final -m ease")
    assert prepared("recommend --raw").stdout == result.stdout


def test_a_model_of_other_data_is_fitted_again_on_every_event(prepared, tmp_path):
    prepared("train --final -m ease --set regularization=3")
    write_log(tmp_path / "log.csv", [*EVENTS[50:], ("later", "7", 1_710_000_000)])
    prepared("prepare shop --from log.csv --repeats drop")
    prepared("train -m ease")
    result = prepared("recommend --raw")
    assert "regularization=3" in result.stderr
    assert "later" in column(csv_rows(result.stdout), "user")
    prepared("train --final -m ease")
    assert prepared("recommend --raw").stdout == result.stdout


def test_own_items_are_offered_again_where_repeats_count(prepared):
    prepared("prepare shop --from log.csv --repeats keep")
    rows = prepared.rows("recommend -m buy-again --user NA --raw -k", len(seen_by("NA")))
    assert set(column(rows, "item")) == seen_by("NA")


def test_a_history_is_read_with_the_options_of_its_log(toccf, tmp_path):
    header = ("who", "what", "when", "stars")
    write_log(tmp_path / "log.csv", [(*event, 5) for event in EVENTS], header)
    columns = "--user who --item what --time when --rating stars --rating-above 3"
    toccf(f"prepare shop --from log.csv --repeats drop {columns}")
    events = [("new", "7", 1_708_000_000, 5), ("new", "NA", 1_708_000_000, 1)]
    history = write_log(tmp_path / "history.csv", events, header)
    items = column(toccf.rows("recommend -m pop -k 100 --history", history), "item")
    assert "NA" in items
    assert "7" not in items


def test_a_copied_model_needs_no_work_directory(shop, copied, toccf):
    history = "user,item\nnew,007\n"
    for ask in ("recommend --explain", "recommend --history -", "similar 007"):
        expected = shop(f"{ask} -m tsl", stdin=history).stdout
        assert toccf(f"{ask} -m ./elsewhere", stdin=history).stdout == expected
    assert not toccf.workdir.exists()
    assert "write ./elsewhere" in toccf("recommend -m elsewhere", code=2).stderr


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "altered": lambda path: path.write_bytes(
        path.read_bytes()[:90] + b"\1" + path.read_bytes()[91:]
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["manifest.json", "history.npz", "seed-0.npz"])
def test_a_damaged_model_is_refused_by_name(toccf, copied, file, damage):
    DAMAGE[damage](copied / file)
    result = toccf("recommend -m", copied, code=1)
    assert str(copied) in result.stderr
    assert file in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seeds": []}, "manifest.json is damaged"),
        ({"basis": "some"}, "manifest.json is damaged"),
        ({"data": 5}, "manifest.json is damaged"),
        ({"files": []}, "manifest.json is damaged"),
        ({"format_version": 99}, "upgrade toccf"),
    ],
)
def test_a_manifest_that_makes_no_sense_is_refused(toccf, copied, change, words):
    path = copied / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert words in toccf("recommend -m", copied, code=1).stderr
