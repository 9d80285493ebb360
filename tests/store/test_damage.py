"""What a damaged or read-only work directory still allows."""

import errno
import json
import os
import shutil
import zipfile
from hashlib import sha256
from pathlib import Path

import filelock
import numpy as np
import pytest
from commands import SMALL_DEMO


def spoil_manifest(folder):
    (folder / "manifest.json").write_text("{")


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def change_kind(folder):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"kind": "unheard-of"}))


@pytest.mark.parametrize("spoil", [spoil_manifest, empty, change_kind])
def test_one_broken_model_is_skipped_by_name_and_fitting_it_again_mends_it(toccf, spoil):
    toccf(SMALL_DEMO)
    toccf("train -m pop -m rp3beta")
    folder = toccf.workdir / "demo/models/rp3beta"
    spoil(folder)
    for line in ("status", "evaluate", "recommend -m pop --cold", "train -m pop --final"):
        assert str(folder) in toccf(line).stderr
    assert str(folder) in toccf("evaluate -m rp3beta", code=1).stderr
    toccf("train -m rp3beta")
    assert str(folder) not in toccf("evaluate -m rp3beta").stderr


def test_other_damaged_files_stop_no_command_that_can_do_without_them(toccf):
    toccf(SMALL_DEMO, "--as", "broken")
    toccf(SMALL_DEMO)
    toccf("tune -m trending -m rp3beta --values half_life=3 --values beta=0")
    damaged = [".latest", "broken/data/manifest.json", "demo/searches/trending.json"]
    for name in [*damaged, "demo/models/rp3beta/seed-0.npz"]:
        (toccf.workdir / name).write_bytes(b"\xff\xfe")
    said = toccf("evaluate").stderr
    assert all(words in said for words in (".latest", "Data set: demo", "models/rp3beta"))
    assert "broken" in toccf("status").stderr


def test_a_read_only_work_directory_can_be_read(toccf, monkeypatch):
    toccf(SMALL_DEMO)
    toccf("train -m rp3beta --final")
    item = toccf.rows("recommend --cold")[0]["item"]

    # Permissions do not bind the superuser, so the refusals are made here.
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(filelock.BaseFileLock, "acquire", refuse)
    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    for line in ("recommend", "recommend -m trending", f"similar {item}", "status", "datasets"):
        assert toccf(line).stdout


def test_arrays_hold_no_stray_argument_and_those_that_numpy_2_1_wrote_open(toccf, monkeypatch):
    # As in NumPy 2.1, where `savez` takes every keyword for an array.
    monkeypatch.setattr(np, "savez", lambda file, **arrays: _write_npz(file, arrays))
    toccf(SMALL_DEMO)
    toccf("train -m pop --final")
    expected, folder = toccf.rows("recommend"), toccf.workdir / "demo/final/pop"
    manifest = json.loads((folder / "manifest.json").read_text())
    for path in folder.glob("*.npz"):
        with np.load(path) as archive:
            arrays = dict(archive)
        assert "allow_pickle" not in arrays
        _write_npz(path, arrays | {"allow_pickle": False})
        manifest["files"][path.name] = sha256(path.read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert toccf.rows("recommend") == expected


def _write_npz(file, arrays):
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(value))
