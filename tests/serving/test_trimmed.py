"""A final model under --window, --k-core or --test-until."""

import pytest
from serving.shop import EVENTS, USERS, column, seen_by, without_user, write_log

from toccf_cli.data.manifest import iso

FILTERS = ["--window 12", "--k-core 5"]


@pytest.mark.parametrize("option", FILTERS)
def test_every_user_gets_a_list_without_their_own_items(toccf, tmp_path, option):
    log = write_log(tmp_path / "log.csv")
    toccf(f"prepare shop --repeats drop --shares 90/10 {option} --from", log)
    toccf("train --final -m ease")
    for model in ("ease", "pop", toccf.workdir / "shop" / "final" / "ease"):
        rows = toccf.rows("recommend -k 99 --raw -m", model)
        offered = set(column(toccf.rows("recommend -k 99 --raw --cold -m", model), "item"))
        for user in USERS:
            assert {r["item"] for r in rows if r["user"] == user} == offered - seen_by(user)
        assert toccf.rows("recommend -k 99 --raw --history", log, "-m", model) == rows


def test_lists_are_scored_from_the_window_alone(toccf, tmp_path):
    start = max(time for _, _, time in EVENTS) - 12 * 86_400
    recent = [event for event in EVENTS if event[2] > start]
    for name, events, option in (("all", EVENTS, "--window 12"), ("recent", recent, "")):
        log = write_log(tmp_path / f"{name}.csv", events)
        toccf(f"prepare {name} --repeats keep {option} --from", log)
        toccf("train --final -m ease")
    active = {user for user, _, _ in recent}
    rows = toccf.rows("recommend -d all --raw")
    assert [row for row in rows if row["user"] in active] == toccf.rows("recommend -d recent --raw")
    lapsed = min(set(USERS) - active)
    cold = toccf.rows("recommend -d all --raw --cold")
    assert without_user([row for row in rows if row["user"] == lapsed]) == without_user(cold)

    renamed = write_log(tmp_path / "new.csv", [(f"new-{user}", *rest) for user, *rest in EVENTS])
    ask = "recommend -d all --raw --mark-repeats --max-repeats 1"
    known = toccf.rows(ask)
    assert without_user(toccf.rows(f"{ask} --history", renamed)) == without_user(known)
    assert all(row["repeat"] == str(int(row["item"] in seen_by(row["user"]))) for row in known)


def test_a_final_model_reads_on_past_the_end_of_the_test_part(toccf, tmp_path):
    for name, flags in (("bounded", "--test-until 2024-01-20"), ("whole", "")):
        toccf(f"prepare {name} {flags} --from", write_log(tmp_path / "log.csv"))
        toccf("train --final -m ease")
    last_day = iso(max(time for _, _, time in EVENTS) * 10**6)[:10]
    assert last_day > "2024-01-20"
    for model in ("ease", "pop"):
        bounded, whole = (toccf(f"recommend -d {name} -m {model}") for name in ("bounded", "whole"))
        assert f"every event, up to {last_day}" in bounded.stderr
        assert bounded.stdout == whole.stdout
