"""The weekly job."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pandas as pd
import pytest
from commands import COMMAND, ROOT, Toccf
from workflows.weekly import MONDAY, PREPARE, WEEK, contents, deliver, lists, params, week, write

import toccf_cli
from toccf_cli.data.manifest import iso
from toccf_cli.models.ranker import forest, trainer
from toccf_cli.store.opening import open_folder


def killed(toccf, rename, *words):
    script = [sys.executable, ROOT / "tests/fitting/watching.py", os.devnull, str(rename)]
    return subprocess.run([*script, *words, "--workdir", toccf.workdir], capture_output=True)


def test_eight_weeks_with_a_kill_a_truncated_file_and_a_doubled_one(toccf, tmp_path):
    orders, models = tmp_path / "orders", ("blend", "ease", "tsl", "markov", "ranker")
    deliver(orders, *range(8))
    toccf(f"{PREPARE} --repeats keep --window 60")
    toccf("tune -m blend --set components=trending,rp3beta --periods 1")
    toccf("tune -m ease --values regularization=5,50")
    toccf("train -m tsl -m markov -m ranker --set T=3")
    toccf("train --final" + "".join(f" -m {model}" for model in models))
    chosen = {"models": {model: params(toccf, model) for model in models}}
    (tmp_path / "chosen.yaml").write_text(json.dumps(chosen))
    sent = lists(toccf, models)
    for number in range(8, 16):
        path = deliver(orders, number)
        whole = path.read_bytes()
        if number == 9:
            assert killed(toccf, 12, "refresh").returncode == -signal.SIGKILL
        elif number == 11:
            path.write_bytes(whole[: whole.rindex(b",", 0, len(whole) // 2) + 6])
            toccf("refresh", code=1)
            path.write_bytes(whole)
        elif number == 13:
            write(path, week(13) * 2)
            assert "there twice" in toccf("refresh", code=1).stderr
            path.write_bytes(whole)
            shutil.copy(path, orders / "week-13 (1).csv")  # its events count once
        if number in (9, 11, 13):
            assert lists(toccf, models) == sent
        assert "with 120 new events" in toccf("refresh").stdout
        new = Toccf(tmp_path / f"new-{number}")
        new(f"{PREPARE} --repeats keep --window 60")
        new("train --final -c chosen.yaml" + "".join(f" -m {model}" for model in models))
        before, sent = sent, lists(toccf, models)
        assert sent == lists(new, models)
        assert all(old != now for old, now in zip(before, sent, strict=True))
    record = toccf.results("refresh.csv", "shop")
    assert len({row["cut"] for row in record}) == 8
    assert {row["model"] for row in record} == {"trending", *models}
    assert len(record) == len({(*row.values(),) for row in record})


def test_a_ranker_that_reuses_earlier_weeks_equals_a_new_one(toccf, tmp_path, monkeypatch):
    drawn, draw = [], trainer.build_training_set
    monkeypatch.setattr(
        trainer, "build_training_set", lambda *given: drawn.append(1) or draw(*given)
    )
    monkeypatch.setattr(forest, "ROUNDS", 5)
    monkeypatch.setattr(trainer, "PLENTY_OF_USERS", trainer.FEWEST_USERS)  # so that trees grow
    orders, prepare = tmp_path / "orders", f"{PREPARE} --repeats keep"
    deliver(orders, *range(8))
    toccf(prepare)
    assert "too little history" not in toccf("train --final -m ranker").stderr
    for number in range(8, 16):
        deliver(orders, number)
        if number == 11:  # a late event, which every later cut has learnt without
            write(orders / "late.csv", [("u1", "i2", MONDAY + 5 * WEEK)])
        drawn.clear()
        toccf("refresh")
        assert len(drawn) > 1 if number == 11 else len(drawn) == 1
        new = Toccf(tmp_path / f"new-{number}")
        new(prepare)
        new("train --final -m ranker")
        assert lists(toccf, ["ranker"]) == lists(new, ["ranker"])


@pytest.mark.parametrize("command", ["refresh", "refresh --rollback"])
def test_at_every_rename_the_models_are_all_old_or_all_new(shop, tmp_path, monkeypatch, command):
    deliver(tmp_path / "orders", 8)
    if "rollback" in command:
        shop("refresh")
    old, moments = lists(shop), []

    def copying_first(rename):
        def watched(source, target):
            if not any(part.startswith(".tmp-") for part in target.parts):
                copy = shutil.copytree(shop.workdir, tmp_path / f"moment-{len(moments)}")
                moments.append(Toccf(copy))
            return rename(source, target)

        return watched

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(type(tmp_path), name, copying_first(getattr(type(tmp_path), name)))
        shop(command)
    new = lists(shop)
    found = [[old, new].index(lists(moment)) for moment in moments]
    assert found == sorted(found)
    assert found[0] == 0 and found.count(1) >= 4
    for moment in moments[-6:] if command == "refresh" else ():
        moment("refresh")
        assert lists(moment) == new
        moment("refresh --rollback")
        assert lists(moment) == old


def test_recommend_keeps_serving_meanwhile(shop, tmp_path):
    def served():
        folder = shop.workdir / "shop" / "final" / "ease"
        return [
            toccf_cli.recommend(model, "u1", workdir=shop.workdir) for model in ("ease", folder)
        ]

    old, answers = served()[0], []
    deliver(tmp_path / "orders", 8)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(toccf_cli.refresh, workdir=shop.workdir)
        while not job.done():
            answers += served()
    assert job.result()["status"] == "refreshed"
    found = [[old, served()[0]].index(answer) for answer in answers]
    assert found and found == sorted(found)


def test_the_recorded_score_is_that_of_the_lists_that_were_sent(shop, tmp_path):
    sent, held = {}, {(user, item) for number in range(8) for user, item, _ in week(number)}
    for row in shop.rows("recommend -m ease -k 5") + shop.rows("recommend -m ease -k 5 --cold"):
        sent.setdefault(row["user"], set()).add(row["item"])
    wanted = {}
    for user, item, _ in week(8):
        if (user, item) not in held:
            wanted.setdefault(user, set()).add(item)
    hits = sum(len(items & sent.get(user, sent["(cold)"])) for user, items in wanted.items())
    deliver(tmp_path / "orders", 8)
    done = json.loads(shop("refresh -k 5 --format json").stdout)
    assert (done["status"], done["new_events"], done["gone_events"]) == ("refreshed", 120, 0)
    rows = {
        r["model"]: r for r in done["scores"] if (r["group"], r["metric"]) == ("all", "precision")
    }
    assert list(rows) == ["trending", "ease", "pop"]
    assert rows["ease"]["value"] == pytest.approx(hits / 5 / len(wanted))
    assert rows["ease"]["cut"] == iso(week(7)[-1][2] * 10**6 + 1)
    assert wanted.keys() - sent.keys()

    page = (shop.workdir / shop("report -m pop").stdout.strip()).read_text()
    assert "The final models in use" in page
    assert (shop.workdir / "shop/results/figures/shop-refresh.png").exists()


@pytest.mark.parametrize("days", [1, 7])
def test_after_a_year_s_closure_no_fit_is_scored_on_what_it_saw(toccf, tmp_path, days):
    def reopened(start, stop):
        """Each day has other customers, and two items that are the rage on that day alone."""
        hours = range(24 * start, 24 * stop)
        return [(f"u{n % 70}", f"d{n // 24}-{n % 2}", MONDAY + 70 * WEEK + 3600 * n) for n in hours]

    deliver(tmp_path / "orders", *range(12))
    toccf(f"{PREPARE} --repeats keep")
    toccf("train --final -m trending -m ease")
    write(tmp_path / "orders" / "first.csv", reopened(0, days))
    toccf("refresh", code=1)
    toccf("refresh --force outlier-times,item-ids")
    if days > 1:
        assert toccf.rows("recommend -m trending --cold")[0]["item"].startswith("d6")
    write(tmp_path / "orders" / "second.csv", reopened(days, 2 * days))
    flags = "--force item-ids" + ",outlier-times" * (days == 1)  # one day alone is no reopening
    scores = json.loads(toccf(f"refresh {flags} --format json").stdout)["scores"]
    assert {row["value"] for row in scores if row["metric"] == "ndcg"} == {0}


@pytest.mark.parametrize("kept", [True, False], ids=["later events stored", "not stored"])
def test_a_refresh_reads_on_past_test_until(toccf, tmp_path, kept):
    deliver(tmp_path / "orders", *range(9 if kept else 8))
    toccf(f"{PREPARE} --test-until 2023-02-27")
    toccf("train -m ease")
    toccf("train --final -m ease")
    table = toccf("evaluate -m ease").stdout
    for number in (9, 10):
        deliver(tmp_path / "orders", 8, number)
        done = json.loads(toccf("refresh --format json").stdout)
        assert done["new_events"] == (120 if kept or number > 9 else 240)
        assert done["scores"][0]["until"] == iso(week(number)[-1][2] * 10**6)
    assert toccf("evaluate -m ease").stdout == table
    new = Toccf(tmp_path / "new")
    new(PREPARE)
    new("train --final -m ease")
    assert lists(toccf, ["ease"]) == lists(new, ["ease"])


def unread(toccf, *words):
    """The exit code of a command whose stdout and stderr nobody reads."""
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        command = [*COMMAND, *words, "--workdir", toccf.workdir]
        return subprocess.run(command, stdout=pipe, stderr=pipe).returncode


def test_the_exit_code_and_the_work_do_not_depend_on_a_reader(shop, tmp_path):
    old = lists(shop)
    write(tmp_path / "orders" / "week-09.csv", [(f"C-{u}", *rest) for u, *rest in week(9)])
    assert unread(shop, "refresh") == 1
    assert unread(shop, "refresh", "--nonsense") == 2
    assert lists(shop) == old
    deliver(tmp_path / "orders", 9)  # with a warning of the gap before it
    assert unread(shop, "refresh") == 0
    assert lists(shop) != old
    assert unread(shop, "run", "other", "--from", "orders", "-m", "pop") == 0
    assert list((shop.workdir / "other").rglob("*.html"))


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_what_is_replaced_keeps_its_permissions(shop, tmp_path, mode):
    folder = shop.workdir / "shop"
    commands = ["recommend -m pop --out lists.csv", "recommend -m pop --out lists.parquet"]
    for command in commands:
        shop(command)
    modes = dict.fromkeys([*tmp_path.glob("lists.*"), folder / "data" / "events.npz"], mode)
    modes |= dict.fromkeys([folder / "data", folder / "final" / "pop"], mode | 0o100)
    for path, wanted in modes.items():
        path.chmod(wanted)
    deliver(tmp_path / "orders", 8)
    for command in ("refresh", *commands, PREPARE, "train --final -m pop"):
        shop(command)
        assert {path: path.stat().st_mode & 0o777 for path in modes} == modes


def test_an_archive_that_is_cut_short_is_refused_even_by_force(shop, tmp_path):
    before, path = contents(shop.workdir), deliver(tmp_path / "orders", 8)
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes())[:-100])
    path.unlink()
    assert "truncated" in shop("refresh --force", code=1).stderr
    assert contents(shop.workdir) == before


def test_no_new_events_is_a_note(shop, tmp_path):
    before = contents(shop.workdir)
    write(tmp_path / "orders" / "week-03.csv", week(3)[::-1])
    assert "No new events" in shop("refresh").stderr
    assert contents(shop.workdir) == before
    moved = (tmp_path / "orders").rename(tmp_path / "moved")
    assert "name the whole log with --from" in shop("refresh", code=1).stderr
    assert "No new events" in shop("refresh --from moved").stderr
    deliver(moved, 8)
    assert "120 new events" in shop("refresh").stdout


def test_a_week_without_events_does_not_stop_the_job(shop, tmp_path):
    deliver(tmp_path / "orders", 9)
    done = shop("refresh")
    assert "120 new events" in done.stdout
    assert "no events from 2023-02-27 to 2023-03-05" in done.stderr
    deliver(tmp_path / "orders", 10)
    assert "120 new events" in shop("refresh").stdout
    dataset = open_folder("shop", shop.workdir / "shop")
    targets = [data.tasks[0].truth.times for data in dataset.validation(4)]
    assert all(
        one.max() < other.min()
        for one, other in pairwise([*targets, dataset.task("test").truth.times])
    )


@pytest.mark.parametrize("noted", [True, False], ids=["format 2", "format 1"])
def test_sources_are_found_from_any_directory(toccf, tmp_path, monkeypatch, noted):
    project = tmp_path / "else" / "where"
    deliver(project / "orders", *range(8))
    monkeypatch.chdir(project)
    toccf("prepare shop --from 'orders/week-*.csv'")
    toccf("train --final -m pop")
    if not noted:
        (toccf.workdir / "shop" / "data" / "sources.json").unlink()
        manifest = toccf.workdir / "shop" / "data" / "manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    deliver(tmp_path / "orders", 0)  # not the one that was meant
    monkeypatch.chdir(tmp_path)
    for number in (8, 9):
        deliver(project / "orders", number)
        assert "120 new events" in toccf("refresh").stdout


def test_a_work_directory_of_format_1_is_read_again(toccf):
    shutil.copytree(ROOT / "tests/stored/format-1/toccf-work", toccf.workdir)
    before = toccf("recommend -m tsl").stdout
    assert "No new events" in toccf("refresh").stderr
    assert toccf("recommend -m tsl").stdout == before


def test_models_left_behind_by_a_prepare_are_refitted(shop, tmp_path):
    deliver(tmp_path / "orders", 8)
    shop(f"{PREPARE} --repeats drop")
    (status,) = json.loads(shop("status --format json").stdout)
    assert {model["final"] for model in status["models"]} == {"stale"}
    done = toccf_cli.refresh(workdir=shop.workdir)
    assert done["models"]["ease"]["params"]["regularization"] == 20
    assert {row["cut"] for row in done["scores"]} == {iso(week(7)[-1][2] * 10**6 + 1)}
    assert "the final model" in shop("recommend -m ease").stderr


def test_python_refreshes_from_a_frame(toccf):
    def frame(weeks):
        rows = [row for number in range(weeks) for row in week(number)]
        return pd.DataFrame(rows, columns=["user", "item", "time"])

    toccf_cli.prepare("shop", frame(8))
    with pytest.raises(toccf_cli.ToccfError, match="train --final"):
        toccf_cli.refresh(frame(9))
    toccf_cli.train("pop", final=True)
    with pytest.raises(toccf_cli.ToccfError, match="from a data frame"):
        toccf_cli.refresh()
    assert toccf_cli.refresh(frame(9), max_repeats=0)["scores"][0]["rules"] == "max-repeats 0"
    toccf_cli.prepare("shop", frame(7))
    with pytest.raises(toccf_cli.ToccfError, match="prepared again since"):
        toccf_cli.refresh(rollback=True)
    assert toccf_cli.refresh(rollback=True, force=True)["status"] == "rolled back"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rollback --retune", "leave out --from and --retune"),
        ("--force robot", "choose from missing-events"),
        ("--periods 2", "only with --retune"),
        ("--retune --grid alpha", "no parameter of"),
        ("--baseline tsl", "has no final fit"),
    ],
)
def test_flags_that_cannot_apply_are_refused(shop, flags, words):
    assert words in shop(f"refresh {flags}", code=2).stderr
