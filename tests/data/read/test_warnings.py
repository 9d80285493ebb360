"""No log is misread in silence: a warning names the column, the share and the flag."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data.logs import DAY, START, Event, sample, text, written

from toccf_cli.errors import ToccfError

LOG = sample(size=200, users=40)
FRAME = pd.DataFrame(LOG).drop(columns="rating")


@pytest.fixture
def doubts(prepare):
    """The warnings about the reading, which are those that --strict refuses."""

    def doubts(content=None, **options):
        try:
            prepare(content, strict=True, **options)
        except ToccfError as error:
            first, *warnings = str(error).splitlines()
            if first.startswith("--strict"):
                return "\n".join(warnings)
            raise
        return ""

    return doubts


def orders(*on_first_line_only):
    """Fifty orders of two lines each; every fifth was refunded."""
    rows = []
    for n in range(50):
        shared = {"Order": f"#{n}", "Email": f"c{n % 12}@example.com", "Date": START + n * DAY}
        shared["Status"] = "paid" if n % 5 else "refunded"
        rows.append(shared | {"SKU": f"A{n}"})
        rows.append(shared | {"SKU": f"B{n}"} | dict.fromkeys(on_first_line_only, ""))
    return pd.DataFrame(rows).to_csv(index=False)


@pytest.mark.parametrize(
    ("gaps", "lost"),
    [
        (["Status"], "50 of 90 rows (56%) were dropped since 'Status' is empty"),
        (["Email", "Date", "Status"], "50 of 90 rows (56%) were dropped since 'Email' is empty"),
        (["Order", "Email", "Date", "Status"], "since 'Email' is empty"),
    ],
)
def test_an_order_s_fields_are_filled_down(prepare, doubts, gaps, lost):
    warning = doubts(orders(*gaps), where="Status=paid")
    assert lost in warning
    assert warning.endswith("give --fill-down Order.")
    filled = prepare(orders(*gaps), where="Status=paid", fill_down="Order", strict=True)
    assert filled.fingerprint == prepare(orders(), where="Status=paid").fingerprint


def test_an_order_without_times_on_its_later_lines_names_the_flag(prepare):
    with pytest.raises(ToccfError, match=r"line 3 has no time; .*--fill-down Order"):
        prepare(orders("Date"))


def test_filling_down_stays_within_an_order_and_leaves_items_alone(prepare):
    content = orders("Email") + f"#50,,{START},paid,guest's\n#51,ann,{START},paid,x\n#51,,,,\n"
    prepared = prepare(content, fill_down="Order")
    assert prepared.dropped["no user or no item"] == 2
    assert len(prepared.everything()) == 101


def test_a_sparse_user_column_names_a_full_one(doubts):
    signed_in = np.arange(200) % 4 == 0
    frame = FRAME.assign(user_agent=FRAME.item, user_pseudo_id=FRAME.user)
    warning = doubts(frame.assign(user=FRAME.user.where(signed_in)).to_csv())
    assert "150 of 200 rows (75%) were dropped since 'user' is empty" in warning
    assert "--user user_pseudo_id" in warning
    frame = FRAME.assign(user=FRAME.user.where(signed_in, "NA"), sessionId=range(200))
    assert "'NA' in 'user' has 150 of 200 events (75%)" in doubts(frame.to_csv())
    assert "--user sessionId" in doubts(frame.to_csv())


def test_rows_that_where_rules_out_or_that_are_blank_are_no_loss(doubts):
    views = FRAME.assign(item=None, event="view")
    content = pd.concat([FRAME.assign(event="buy"), views]).to_csv(index=False) + ",,,\n" * 50
    assert doubts(content, where="event=buy") == ""
    assert "200 of 400 rows (50%) were dropped since 'item' is empty" in doubts(content)
    assert doubts(text(LOG) + f",7,5,{START}\n") == ""


def test_skipping_many_bad_rows_is_loud(doubts):
    content = text(LOG) + "1,7,5,soon\n" * 30 + "1,7\n" * 20
    found = doubts(content, skip_bad_rows=True)
    assert "30 of 250 rows (12%) were dropped since 'time' is unreadable; check --time-f" in found
    assert "20 of 250 rows (8%) were dropped since they do not divide" in found


def test_a_headerless_guess_is_shown_until_it_is_confirmed(doubts):
    content = text(LOG, header=None)
    assert f"column 1 is the user ({FRAME.user.nunique()} distinct: '{LOG[0].user}'" in doubts(
        content
    )
    assert doubts(content, user="1", item="2") == doubts(content.replace(",", "::")) == ""


def test_the_chosen_columns_are_shown(toccf):
    Path("log.csv").write_text(text(LOG), "utf-8")
    lines = [line.split() for line in toccf("prepare shop --from log.csv").stdout.splitlines()]
    for role, column in FRAME.items():
        start = [role, f"'{role}'", str(column.nunique()), f"'{column[0]}',"]
        assert start in [line[:4] for line in lines]


@pytest.mark.parametrize("lines", [3, 12])
def test_a_line_number_is_no_item(doubts, lines):
    frame = FRAME.drop(columns="item").assign(
        **{"Item #": FRAME.index % lines, "Item Name": FRAME.index % 50}
    )
    assert f"'Item #' gives only {lines} items for 200 events" in doubts(frame.to_csv())
    assert "--item 'Item Name'" in doubts(frame.to_csv())
    assert doubts(frame.to_csv(), item="Item Name") == ""


def test_an_unused_label_is_warned_of(prepare, doubts):
    content = FRAME.assign(label=FRAME.index % 2, gift=FRAME.index % 2).to_csv()
    assert doubts(content).count("looks like a label") == 1
    assert "no in 100 of 200 rows (50%)" in doubts(content)
    assert "--rating label --rating-above 0" in doubts(content)
    used = prepare(content, rating="label", rating_above=0.0, strict=True)
    assert used.manifest.steps[1].left == 100
    assert doubts(FRAME.assign(label="EMI").to_csv()) == ""


def test_quoting_can_be_turned_off(prepare, doubts):
    songs = ["Song"] * 200
    songs[10] = '"Unfinished'

    def content():
        return "".join(
            f"{event.user}\t{written(event.time, '%Y-%m-%dT%H:%MZ')}\t{event.item}\t{song}\r\n"
            for event, song in zip(LOG, songs, strict=True)
        )

    columns = {"user": "1", "time": "2", "item": "3"}
    with pytest.raises(ToccfError, match=r"line 11 has a quote .*--no-quotes"):
        prepare(content(), **columns)
    songs[60] = 'Mix 12"'
    assert "50 of 200 rows (25%) were read as the text of a quoted" in doubts(content(), **columns)
    assert "in column 4 of" in doubts(content(), **columns)
    plain = prepare(content(), no_quotes=True, strict=True, **columns)
    assert plain.fingerprint == prepare(text(LOG)).fingerprint


def test_a_review_of_several_lines_is_no_stray_quote(doubts):
    assert doubts(FRAME.assign(review="Good.\nWarm, soft, big, red, cheap, new.").to_csv()) == ""


def test_an_export_that_overlaps_another_is_named(doubts):
    Path("days").mkdir()
    for day in range(10):
        Path(f"days/{day}.csv").write_text(text(LOG[20 * day : 20 * day + 20]), "utf-8")
    assert doubts(from_="days") == ""
    Path("days/again.csv").write_text(text(LOG[69:59:-1], ";"), "utf-8")
    assert "10 of 10 events (100%) in days/again.csv are also in days/3.csv" in doubts(from_="days")


def test_one_user_with_most_events_is_warned_of(doubts):
    robot = [event._replace(user="77") for event in sample(1, size=400)]
    assert "'77' in 'user' has 400 of 600 events (67%)" in doubts(text(LOG + robot))


def test_an_id_of_0_must_stand_out(doubts):
    def log(most):
        counts = [most, *(200 // n for n in range(2, 100))]
        items = np.repeat(np.arange(99), counts)
        return text([Event(str(n % 50), item, 5, START + n * 600) for n, item in enumerate(items)])

    assert doubts(log(200)) == ""
    assert "The item '0' in 'item' has 900 of" in doubts(log(900))


def test_advice_that_was_taken_is_not_repeated(doubts):
    content = text([*LOG, Event("1", "20", 5, 259)])
    assert "drop them with --window" in doubts(content)
    assert doubts(content, window=200.0) == ""
    assert "a shorter --window" in doubts(content, window=100_000.0)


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
