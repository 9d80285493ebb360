"""A refresh of a data set whose files are now read by a further rule."""

import re
import shutil

from data.logs import Prepared
from workflows.weekly import PREPARE, deliver, week, write

from toccf_cli.store.prepared_data import read_manifest, write_manifest


def events(toccf):
    return Prepared(None, toccf.workdir / "shop/data").events()


def weeks(count):
    return sorted(row for number in range(count) for row in week(number))


def test_returns_that_the_stored_data_counted_are_dropped_with_a_note(toccf, tmp_path):
    def deliver_with_returns(number):
        rows = [(*row, 1) for row in week(number)]
        rows += [(user, item, time + 9, -1) for user, item, time in week(number)[::3]]
        write(tmp_path / f"orders/{number}.csv", rows, ("user", "item", "time", "Quantity"))

    for number in range(8):
        deliver_with_returns(number)
    toccf(f"{PREPARE} --all-rows")
    manifest = read_manifest(toccf.workdir / "shop/data")
    manifest.options.all_rows = False  # as it is stored by a version without a rule for returns
    write_manifest(toccf.workdir / "shop/data", manifest)
    toccf("train --final -m pop")
    deliver_with_returns(8)
    assert "now drops 360 rows: quantity of 0 or less" in toccf("refresh").stderr
    assert events(toccf) == weeks(9)
    assert read_manifest(toccf.workdir / "shop/data").options.quantity == "Quantity"


def test_an_overlap_is_dropped_and_does_not_hide_a_missing_file(toccf, tmp_path):
    orders = tmp_path / "orders"
    write(orders / "all.csv", weeks(8) + weeks(2))
    toccf(PREPARE)
    toccf("train --final -m pop")
    shutil.rmtree(orders)
    deliver(orders, 0, 1, 2, 3, 5, 6, 7, 8)
    write(orders / "again.csv", weeks(3))
    assert "as if a file were missing" in toccf("refresh", code=1).stderr
    deliver(orders, 4)
    toccf("refresh")
    assert events(toccf) == weeks(9)


def test_the_advice_on_a_refused_reading_restarts_the_job(toccf, tmp_path):
    header = ("user", "item", "time", "event")
    write(tmp_path / "orders/old.csv", [(*row, "buy") for row in weeks(8)], header)
    toccf(PREPARE)
    toccf("train --final -m ease --set regularization=20")
    views = [(user, "i1", time + 9, "view") for user, _, time in week(8)]
    write(tmp_path / "orders/new.csv", [(*row, "buy") for row in week(8)] + views, header)
    said = toccf("refresh", code=1).stderr
    assert "`toccf prepare`: run it again" in said
    toccf(f"{PREPARE} {re.search('`(--[^`]+)`', said)[1]}")
    assert '"regularization": 20' in toccf("refresh --format json").stdout
    assert events(toccf) == weeks(9)
    toccf("recommend -m ease")
