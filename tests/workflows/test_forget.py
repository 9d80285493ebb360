"""Erasing users from a work directory."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from commands import ROOT, SMALL_DEMO, Toccf
from traces import files_with
from workflows.weekly import contents, week, write

import toccf_cli
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.user_lists import read_user_list
from toccf_cli.store.prepared_data import read_manifest, read_user_ids

USER, BROWSER = "Zoë O'Neill-4711", "only-looked-0815"
HEADER = ("customer", "item", "time", "action", "invoice", "price", "country")
PREPARE = "prepare shop --from orders --horizon 7d --repeats keep --where price>0"
RICH = (
    f"{PREPARE} --target action=buy --order invoice --value price --segment country --ties file "
    "--catalog first-week.csv --window 30"
)


def rows_of(number):
    """The first rows are the user's, so that the manifest shows them as examples."""
    rows = week(number)
    theirs = [(USER, item, time) for _, item, time in rows[:40:4]]
    return [
        (user, item, time, "view" if n % 4 == 3 else "buy", f"{user}/{number}", 1 + n % 7, "GB")
        for n, (user, item, time) in enumerate(theirs + rows)
    ] + [(BROWSER, *rows[5][1:], "view", "", 1, "GB")]


def deliver(*numbers, without=()):
    for number in numbers:
        rows = [row for row in rows_of(number) if row[0] not in without]
        write(Path(f"orders/{number}.csv"), rows, HEADER)


def lists(toccf, model="ease"):
    return toccf(f"recommend -d shop -k 5 -m {model}").stdout


@pytest.fixture
def shop(toccf):
    deliver(*range(5))
    toccf(PREPARE.replace("--where", "--all-rows --where"))
    toccf("train --final -m ease --set regularization=20")
    deliver(5)
    toccf("refresh")
    return toccf


def test_no_stored_file_keeps_a_trace(toccf, tmp_path):
    deliver(*range(5))
    write(Path("first-week.csv"), rows_of(0), HEADER)
    write(Path("denied.csv"), [(USER, "i3"), ("u2", "i4")], ("user", "item"))
    toccf(f"{PREPARE} --all-rows --as other")
    toccf(RICH)
    toccf("tune -m ease --values regularization=5,50 --periods 1")
    toccf("train --final -m ease -m pop")
    toccf("evaluate -m ease --save-lists --trec")
    toccf("backtest -m pop --folds 2 --save-lists")
    deliver(5)
    toccf("refresh")
    toccf("recommend -m ease --deny denied.csv --out toccf-work/shop/lists.parquet")
    folder = toccf.workdir / "shop"
    write(folder / "of-a-later-version" / ".notes.csv", [[USER]])
    write(toccf.workdir / "killed" / ".tmp-0123abcd-1-a" / "source-1", [[USER]])
    assert len(files_with(USER, toccf.workdir)) > 20
    records = ("choices.json", "results/refresh.csv", "results/stored/refresh.json")
    before = [(folder / name).read_bytes() for name in records]
    params = toccf_cli.load_model("ease").params

    Path("orders").rename("away")  # no source is needed
    done = toccf("forget --user", USER, "--user", BROWSER).stdout
    Path("away").rename("orders")
    assert done == "other: erased 2 users.\nshop: erased 2 users, and fitted ease, pop again.\n"
    assert files_with(USER, toccf.workdir) == files_with(BROWSER, toccf.workdir) == []
    assert [(folder / name).read_bytes() for name in records] == before
    assert toccf_cli.load_model("ease").params == params
    assert "i4" in (folder / "final/ease/item-lists.json").read_text()
    forgot, fingerprint = lists(toccf), read_manifest(folder / "data").fingerprint

    assert "forgotten" in toccf("refresh --rollback", code=1).stderr
    assert "Unchanged" in toccf("refresh").stdout
    deliver(6)
    for line in ("refresh", "refresh --rollback", RICH, "evaluate -m pop --save-lists"):
        toccf(line)
        assert files_with(USER, toccf.workdir) == files_with(BROWSER, toccf.workdir) == []

    shutil.rmtree("orders")
    deliver(*range(6), without=(USER, BROWSER))
    fresh = Toccf(tmp_path / "fresh")
    fresh(RICH)
    fresh(f"train --final -m ease --set regularization={params['regularization']}")
    assert read_manifest(fresh.workdir / "shop/data").fingerprint == fingerprint
    assert lists(fresh) == forgot


def test_many_forgotten_users_are_no_broken_delivery(shop):
    users = [f"u{n}" for n in range(80) if n % 8]
    Path("users.txt").write_text("\n".join(["customer", *users]))
    shop("forget --users users.txt")
    deliver(6)
    kept = sum(row[0] not in users for row in rows_of(6))
    done = json.loads(shop("refresh --format json").stdout)
    assert (done["new_events"], done["gone_events"], done["overridden"]) == (kept, 0, [])
    steps = {step.reason: step.dropped for step in read_manifest(shop.workdir / "shop/data").steps}
    assert steps["of forgotten users"] == sum(r[0] in users for n in range(7) for r in rows_of(n))


def test_a_user_who_has_left_the_source_leaves_the_rollback(shop):
    deliver(*range(6), without=[USER])
    shop("refresh")
    shop("train -m pop")
    served = lists(shop)
    assert "No data set has events" in shop("forget --user", USER).stderr
    assert files_with(USER, shop.workdir) == []
    assert lists(shop) == served
    assert (shop.workdir / "shop/models/pop").is_dir()


def test_a_condition_and_a_table_of_items_lose_the_id(toccf):
    deliver(*range(4))
    write(Path("items.csv"), [(f"i{n}", [USER, "u1"][n % 2]) for n in range(40)], ("item", "user"))
    line = f"{PREPARE} --all-rows --catalog items.csv --where", f"customer!={USER}"
    toccf(*line)
    toccf("train --final -m pop")
    toccf("forget --user", USER)
    assert files_with(USER, toccf.workdir) == []
    assert "Unchanged" in toccf("refresh").stdout
    assert toccf.rows("recommend -m pop --cold --only user=u1")
    toccf(*line)
    assert files_with(USER, toccf.workdir) == []


class Killed(BaseException):
    pass


def test_a_kill_at_any_rename_leaves_models_that_serve_and_work_to_finish(shop, monkeypatch):
    saved, killed = shop.workdir.with_name("saved"), shop.workdir.with_name("killed")
    shutil.copytree(shop.workdir, saved)
    old = toccf_cli.recommend("ease")
    toccf_cli.forget(USER)
    new = toccf_cli.recommend("ease")

    def dying(rename, renames, fatal):
        """The directory is copied as it is at the kill, since an exception would tidy it up."""

        def call(source, target):
            # Writes within a scratch folder all leave the same state, so they are passed over.
            if ".tmp-" not in str(Path(target).parent) and next(renames) == fatal:
                shutil.copytree(shop.workdir, killed)
                raise Killed
            return rename(source, target)

        return call

    for fatal in itertools.count(2):  # the first records the users
        shutil.rmtree(shop.workdir)
        shutil.copytree(saved, shop.workdir)
        with monkeypatch.context() as patch:
            renames = itertools.count(1)
            for name in ("rename", "replace"):
                patch.setattr(os, name, dying(getattr(os, name), renames, fatal))
            try:
                toccf_cli.forget(USER)
                break
            except Killed:
                pass
        shutil.rmtree(shop.workdir)
        killed.rename(shop.workdir)
        assert toccf_cli.recommend("ease") in (old, new)
        assert "being forgotten" in shop("refresh --rollback", code=1).stderr
        shop("forget" if fatal % 2 else "refresh")
        assert files_with(USER, shop.workdir) == []
        assert toccf_cli.recommend("ease") == new
    assert fatal > 10


def test_a_damaged_data_set_holds_up_no_other(shop):
    shutil.copytree(shop.workdir / "shop", shop.workdir / "broken")
    (shop.workdir / "broken/data/events.npz").write_text("")
    assert "'broken' may still hold the users" in shop("forget --user", USER, code=1).stderr
    assert files_with(USER, shop.workdir / "shop") == []
    shutil.rmtree(shop.workdir / "broken")
    shop("forget")
    assert "Name the users" in shop("forget", code=2).stderr


def test_a_core_is_taken_again_and_is_no_broken_delivery(toccf):
    deliver(*range(5))
    robot = [("robot-one", "i1", time, "buy", "", 1, "GB") for _, _, time in week(2) * 4]
    write(Path("orders/robot.csv"), robot, HEADER)
    toccf(f"{PREPARE} --all-rows --core 5")
    toccf("train --final -m pop")
    for user in ("robot-one", USER):  # the first is outside the core, and named by a warning
        assert files_with(user, toccf.workdir)
        toccf("forget --user", user)
        assert files_with(user, toccf.workdir) == []
    assert "Unchanged" in toccf("refresh").stdout


def test_a_misspelt_or_repeated_id_changes_nothing(shop):
    before = contents(shop.workdir)
    assert "which the log spells 'u7'" in shop("forget --user U7", code=1).stderr
    shop("forget --user ''", code=2)
    assert contents(shop.workdir) == before
    shop("forget --user u7")
    shop("evaluate -m pop")
    before = contents(shop.workdir)
    assert "Nothing is left" in shop("forget --user u7").stdout
    assert contents(shop.workdir) == before


def test_sources_and_other_folders_in_the_work_directory_stay(toccf):
    log = write(toccf.workdir / "shop/in/orders.csv", week(0) + week(1))
    other = write(toccf.workdir / "project/data/mine.csv", [["u7"]])
    toccf("prepare shop --from", log)
    assert "'project'" in toccf("forget --user u7").stderr
    assert log.exists()
    assert other.exists()


def test_a_generated_log_loses_them_too(toccf):
    toccf(SMALL_DEMO)
    user = read_user_ids(toccf.workdir / "demo/data")[0]
    assert toccf_cli.forget(user) == {"demo": {"users": 1, "refitted": []}}
    fingerprint = read_manifest(toccf.workdir / "demo/data").fingerprint
    toccf(SMALL_DEMO)
    assert user not in read_user_ids(toccf.workdir / "demo/data")
    assert read_manifest(toccf.workdir / "demo/data").fingerprint == fingerprint


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_what_a_release_stored_loses_them_too(toccf, release):
    shutil.copytree(ROOT / "tests/stored" / release, Path.cwd(), dirs_exist_ok=True)
    folders = [path.parent for path in toccf.workdir.glob("*/data")]
    users = [read_user_ids(folder / "data")[0] for folder in folders]
    finals = sorted(toccf.workdir.glob("*/final/*"))
    code = [f"{path}:MODEL" for path in Path.cwd().glob("*.py")]
    toccf_cli.forget(users, code=code)
    assert sorted(toccf.workdir.glob("*/final/*")) == finals
    for folder in folders:
        assert not set(users) & set(read_user_ids(folder / "data"))
        kept = {path.name for path in folder.iterdir()} - {".lock", "results"}
        assert kept == {"choices.json", "data", "final"}


@pytest.mark.parametrize(
    "text",
    [
        "17\n\nSmith, J\n",
        '\ufeffCustomerID\r\n17\r\n"Smith, J"\r\n',
        'id;customer;asked on\n1;17;2024-01-01\n2;"Smith, J";2024-01-02\n',
        '{"user": 17}\n{"user": "Smith, J"}\n',
    ],
)
def test_a_file_of_users_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "users").write_bytes(text.encode())
    known = KnownIds("user", {"1", "17", "Smith, J"})
    assert sorted(read_user_list(tmp_path / "users", known)) == ["17", "Smith, J"]
