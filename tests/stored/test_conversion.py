"""An older work directory is converted once, safely, and also where it cannot be written."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from commands import Toccf

from toccf_cli.store.conversion.model_files import converted_manifest
from toccf_cli.store.encoding import read_json
from toccf_cli.store.opening import open_folder

FOLDERS = sorted(Path(__file__).parent.glob("format-[12]"))
each_format = pytest.mark.parametrize("stored", FOLDERS, ids=lambda folder: folder.name)


class Killed(BaseException):
    pass


def contents(folder):
    """Archives hold the time of writing, so they count by their size."""
    files = [path for path in folder.rglob("*") if path.is_file() and ".tmp-" not in str(path)]
    return {
        path.relative_to(folder): path.stat().st_size
        if path.suffix == ".npz"
        else path.read_bytes()
        for path in files
    }


@each_format
def test_a_kill_between_renames_loses_nothing(stored, tmp_path, monkeypatch):
    def copy(name):
        return shutil.copytree(stored / "toccf-work" / "demo", tmp_path / name)

    def dying(rename, count, fatal):
        def renamed(*paths):
            if next(count) >= fatal:  # nor can the handlers of the exception rename anything
                raise Killed
            return rename(*paths)

        return renamed

    whole = contents(open_folder("demo", copy("whole")).folder)
    for fatal in itertools.count(1, 3):  # a model takes four renames, so each kind is met
        folder, count = copy(str(fatal)), itertools.count(1)
        with monkeypatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(os, name, dying(getattr(os, name), count, fatal))
            try:
                open_folder("demo", folder)
                break
            except Killed:
                pass
        open_folder("demo", folder)
        assert contents(folder) == whole
        shutil.rmtree(folder)
    assert fatal > 3


@each_format
def test_a_read_only_directory_serves_and_is_left_as_it_is(stored, tmp_path, monkeypatch):
    toccf = Toccf(shutil.copytree(stored / "toccf-work", tmp_path / "work"))
    before = contents(toccf.workdir)
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(tmp_path))
        lists = toccf("recommend -d demo -m tsl -k 2").stdout
    assert {p: c for p, c in contents(toccf.workdir).items() if p.name != ".lock"} == before
    assert toccf("recommend -d demo -m tsl -k 2").stdout == lists


@each_format
def test_choices_survive_a_new_prepare_and_a_plain_train(stored, tmp_path):
    toccf = Toccf(shutil.copytree(stored / "toccf-work", tmp_path / "work"))
    toccf("prepare demo --events 1500 --users 120 --items 30 --seed 1")
    toccf("train -m bpr")
    assert "bpr takes its parameters from `toccf tune`" in toccf("train --final -m bpr").stderr


@each_format
def test_events_that_a_model_holds_count_once_in_a_history(stored, tmp_path):
    toccf = Toccf(shutil.copytree(stored / "toccf-work", tmp_path / "work"))
    ask = "recommend -d demo -m buy-again --evaluated -k 3"
    lists = toccf.rows(ask)
    events = open_folder("demo", toccf.workdir / "demo").view("refit").events
    rows = zip(
        events.user_ids[events.users],
        events.item_ids[events.items],
        events.times // 10**6,
        strict=True,
    )
    history = "user,item,time\n" + "".join(f"{user},{item},{time}\n" for user, item, time in rows)
    (tmp_path / "history.csv").write_text(history)
    again = toccf.rows(ask, "--history", tmp_path / "history.csv")
    assert sorted(map(str, again)) == sorted(map(str, lists))


@pytest.mark.parametrize(
    ("changes", "options", "stale"),
    [
        ({}, {}, False),
        ({}, {"k_core": 2}, True),
        ({"basis": "everything"}, {"k_core": 2}, False),
        ({"basis": "train"}, {"valid_as": "unused"}, True),
        ({"basis": "train"}, {"valid_as": "history"}, False),
    ],
)
def test_a_ranker_that_a_leak_touched_is_never_current(changes, options, stale):
    record = read_json(FOLDERS[1] / "toccf-work/weekly/models/ranker/manifest.json")
    record |= changes | {"data": record["data"] | options}
    assert (converted_manifest(record)["views"] is None) == stale
