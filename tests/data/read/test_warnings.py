"""A warning about the reading names the column, the share and the flag."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data.logs import DAY, START, Event, orders, sample, text

from toccf_cli.errors import ToccfError

LOG = sample(size=200, users=40)
FRAME = pd.DataFrame(LOG).drop(columns="rating")


@pytest.fixture
def warned(prepare):
    """The warnings about the reading, which are those that --strict refuses."""

    def warned(content=None, **options):
        try:
            prepare(content, strict=True, **options)
        except ToccfError as error:
            first, *warnings = str(error).splitlines()
            if first.startswith("--strict"):
                return "\n".join(warnings)
            raise
        return ""

    return warned


def test_filling_down_stays_within_an_order_and_leaves_items_alone(prepare):
    content = orders("Email") + f"#50,,{START},paid,guest's\n#51,ann,{START},paid,x\n#51,,,,\n"
    prepared = prepare(content, fill_down="Order")
    assert prepared.dropped["no user or no item"] == 2
    assert len(prepared.everything()) == 101


def test_a_sparse_user_column_names_a_full_one(warned):
    signed_in = np.arange(200) % 4 == 0
    frame = FRAME.assign(user_agent=FRAME.item, user_pseudo_id=FRAME.user)
    warning = warned(frame.assign(user=FRAME.user.where(signed_in)).to_csv())
    assert "150 of 200 rows (75%) were dropped since 'user' is empty" in warning
    assert "--user user_pseudo_id" in warning
    frame = FRAME.assign(user=FRAME.user.where(signed_in, "NA"), sessionId=range(200))
    assert "150 of 200 rows (75%) were dropped since 'user' is empty" in warned(frame.to_csv())
    assert "--user sessionId" in warned(frame.to_csv())


def test_rows_that_where_rules_out_or_that_are_blank_are_no_loss(warned):
    views = FRAME.assign(item=None, event="view")
    content = pd.concat([FRAME.assign(event="buy"), views]).to_csv(index=False) + ",,,\n" * 50
    assert warned(content, where="event=buy") == ""
    assert "200 of 400 rows (50%) were dropped since 'item' is empty" in warned(content)
    assert warned(text(LOG) + f",7,5,{START}\n") == ""


def test_skipping_many_bad_rows_is_loud(warned):
    content = text(LOG) + "1,7,5,soon\n" * 30 + "1,7\n" * 20
    found = warned(content, skip_bad_rows=True)
    assert "30 of 250 rows (12%) were dropped since 'time' is unreadable; check --time-f" in found
    assert "20 of 250 rows (8%) were dropped since they do not divide" in found


def test_a_headerless_guess_is_shown_until_it_is_confirmed(warned):
    content = text(LOG, header=None)
    assert f"column 1 is the user ({FRAME.user.nunique()} distinct: '{LOG[0].user}'" in warned(
        content
    )
    assert warned(content, user="1", item="2") == warned(content.replace(",", "::")) == ""


def test_the_chosen_columns_are_shown(toccf):
    Path("log.csv").write_text(text(LOG), "utf-8")
    lines = [line.split() for line in toccf("prepare shop --from log.csv").stdout.splitlines()]
    for role, column in FRAME.items():
        start = [role, f"'{role}'", str(column.nunique()), f"'{column[0]}',"]
        assert start in [line[:4] for line in lines]


def test_a_column_with_few_values_is_warned_of(warned):
    frame = FRAME.assign(item=FRAME.index % 3, item_name=FRAME.index % 50)
    assert "'item' gives only 3 items for 200 events" in warned(frame.to_csv(), item="item")
    assert "--item item_name" in warned(frame.to_csv(), item="item")
    assert warned(frame.to_csv(), item="item_name") == ""


def test_one_user_with_most_events_is_warned_of(warned):
    robot = [event._replace(user="77") for event in sample(1, size=400)]
    assert "'77' in 'user' has 400 of 600 events (67%)" in warned(text(LOG + robot))


def test_advice_that_was_taken_is_not_repeated(warned):
    content = text([*LOG, Event("1", "20", 5, 259)])
    assert "drop them with --window" in warned(content)
    assert warned(content, window=200.0) == ""
    assert "a shorter --window" in warned(content, window=100_000.0)


def test_strict_keeps_the_earlier_data_and_allows_warnings_about_the_split(toccf):
    Path("log.csv").write_text(text(LOG), "utf-8")
    assert "leak" in toccf("prepare shop --from log.csv --split last-out --strict").stderr
    manifest = toccf.workdir / "shop/data/manifest.json"
    before = manifest.read_bytes()
    Path("log.csv").write_text(text(LOG) + f",7,5,{START}\n" * 50, "utf-8")
    assert "'user' is empty" in toccf("prepare shop --from log.csv --strict", code=1).stderr
    assert manifest.read_bytes() == before


@pytest.mark.parametrize("split", ["last-out", "next-item"])
def test_targets_that_ties_decide_are_counted(toccf, split):
    # Each user ends with a basket of two: the first 15 at one moment, the others a minute apart.
    log = [
        Event(str(user), f"{day}-{n}", 5, START + day * DAY + 60 * n * (user >= 15 or day < 9))
        for user in range(40)
        for day in (0, 5, 9)
        for n in (0, 1)
    ]
    Path("log.csv").write_text(text(log), "utf-8")
    cut = "--test-from 2023-11-22" * (split == "next-item")
    result = toccf(f"prepare shop --from log.csv --split {split} {cut}")
    manifest = json.loads((toccf.workdir / "shop/data/manifest.json").read_bytes())
    assert manifest["tied_targets"]["test"] == 15
    assert "tied targets" in result.stdout
    assert "15 of 40 test targets (38%)" in result.stderr
    in_order = toccf(f"prepare shop --from log.csv --split {split} {cut} --ties file")
    assert "test targets" not in in_order.stderr
