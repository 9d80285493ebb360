"""`refresh --retune`."""

import json

import pandas as pd
from workflows.weekly import MONDAY, WEEK, contents, params, write


def fashions(path):
    """Twelve weeks. Three items are the rage from one midweek to the next."""
    rows = [
        (f"u{number}-{n}", f"i{number + (n > 33)}-{n % 3}", time)
        for number in range(12)
        for n, time in enumerate(range(MONDAY + number * WEEK, MONDAY + (number + 1) * WEEK, 9000))
    ]
    return write(path, rows)


def test_retuning_takes_parameters_that_win_on_later_periods(toccf, tmp_path):
    fashions(tmp_path / "log.csv")
    toccf("prepare shop --from log.csv --horizon 7d")
    toccf("tune -m trending --values half_life=1000")
    toccf("train --final -m trending")
    write(tmp_path / "more.csv", [("u", "i5-0", MONDAY + 12 * WEEK)])
    ask = "refresh --retune --values half_life=1,1000 --metric ndcg@3 --format json"
    verdict = json.loads(toccf(f"{ask} --from log.csv --from more.csv").stdout)["retuned"][
        "trending"
    ]
    assert verdict["changed"]
    assert verdict["searched"] > verdict["present"]
    assert params(toccf, "trending")["half_life"] == 1
    toccf("train --final -m trending")
    assert params(toccf, "trending")["half_life"] == 1
    toccf("refresh --rollback")
    assert params(toccf, "trending")["half_life"] == 1000
    toccf("train --final -m trending")
    assert params(toccf, "trending")["half_life"] == 1000


def test_retuning_keeps_parameters_when_the_winner_fails_later(toccf, tmp_path):
    rows = pd.read_csv(fashions(tmp_path / "log.csv"))
    # In the judged weeks, each day's rage is over by the next cut, and the old classics sell.
    late = (rows.time >= MONDAY + 7.7 * WEEK) & ((rows.time - MONDAY) % WEEK < 0.7 * WEEK)
    rows.loc[late, "item"] = [f"i0-{n % 3}" for n in range(late.sum())]
    fads = (rows.time >= MONDAY + 7.7 * WEEK) & ~late
    rows.loc[fads, "item"] += "-" + ((rows.time[fads] - MONDAY) // WEEK).astype(str)
    classics = [(f"old{n}", f"i0-{n % 3}", MONDAY + n) for n in range(300)]
    write(tmp_path / "log.csv", [*classics, *rows.values.tolist(), ("u", "x", MONDAY + 12 * WEEK)])
    toccf("prepare shop --from log.csv --horizon 7d")
    toccf("train --final -m trending --set half_life=1000")
    before = contents(toccf.workdir / "shop" / "final")
    ask = "refresh --retune --values half_life=1,1000 --metric ndcg@3 --format json"
    done = json.loads(toccf(ask).stdout)
    verdict = done["retuned"]["trending"]
    assert verdict["params"]["half_life"] == 1
    assert verdict["searched"] < verdict["present"]
    assert (done["status"], verdict["changed"]) == ("unchanged", False)
    assert contents(toccf.workdir / "shop" / "final") == before
