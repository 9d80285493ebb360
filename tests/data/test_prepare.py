"""The command: what it says, what it keeps, and its limits."""

import gzip
import hashlib
import json
import subprocess
from pathlib import Path

import pytest
from commands import COMMAND, SMALL_DEMO
from data.logs import DAY, START, Event, sample, text

from toccf_cli.errors import ToccfError
from toccf_cli.store.prepared_data import read_timeline

LOG = sample()


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_audit_is_printed_and_the_notes_go_to_stderr(toccf):
    Path("log.csv").write_text("Orders\n" + text(LOG), "utf-8")
    result = toccf("prepare shop --from log.csv")
    manifest = json.loads((toccf.workdir / "shop/data/manifest.json").read_bytes())
    digest = hashlib.sha256(Path("log.csv").read_bytes()).hexdigest()
    assert manifest["source_hash"] == f"sha256:{digest}"
    assert "Times are seconds since 1970." in manifest["inferred"]
    assert "Skipped 1 title line in log.csv." in manifest["inferred"]
    warnings = [f"Warning: {warning}" for warning in manifest["warnings"]]
    assert warnings
    assert result.stderr.splitlines() == manifest["inferred"] + warnings
    for heading in ("train density", "tied at cut", "dropped", "cold share", "unseen items"):
        assert heading in result.stdout


def test_the_audit_s_figures(prepare):
    train = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "x"), ("c", "z"), ("c", "x")]
    test = [("a", "x"), ("a", "z"), ("d", "new"), ("e", "x")]
    log = [Event(*pair, 5, START + n * DAY) for n, pair in enumerate(train + test)]
    manifest = prepare(text(log), shares="60/40", repeats="drop").manifest
    assert [(step.dropped, step.left) for step in manifest.steps] == [(0, 10), (1, 9), (1, 8)]
    assert (manifest.users, manifest.items, manifest.density) == (5, 4, 5 / 9)
    assert manifest.parts["test"].model_dump() == {
        "pairs": 3,
        "events": 3,
        "users": 3,
        "items": 3,
        "first": "2023-11-22T00:00:00Z",
        "last": "2023-11-24T00:00:00Z",
        "warm_users": 1,
        "cold_users": 2,
        "unseen_item_share": 1 / 3,
        "repeat_share": 1 / 4,
        "targets": None,
        "shortened": 0,
    }


def also(user, item="20", time=START, times=1):
    return LOG + [Event(user, item, 5, time + n) for n in range(times)]


SPOILERS = {
    "far after the rest": also("1", time=4_102_444_800),
    "far before the rest": also("1", time=0),
    "fall on one day": sample(steps=600),
    "included twice": LOG + LOG,
    "'001' and '001.0' count as different users": also("001.0"),
    r"'Mu\u0308ller' and 'M\xfcller' count as different items": also("1", "Mu\u0308ller"),
    "share their time with a cut": sample(step=DAY, steps=3),
    "have no history": sample(users=2000),
    "training never saw": [event._replace(item=str(event.time)) for event in LOG],
    "use --repeats keep": sample(users=4),
}


@pytest.mark.parametrize("warning", SPOILERS)
def test_what_would_spoil_the_experiment_is_warned_of(prepare, warning):
    assert warning in " ".join(prepare(text(SPOILERS[warning]), repeats="drop").manifest.warnings)


def test_a_sound_log_gets_no_warning(prepare):
    log = sample(size=1500, users=300)
    assert prepare(text(log), split="chronological").manifest.warnings == []


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input(toccf, clean, pack):
    toccf("prepare shop --from - --rating-above 4", stdin=pack(text(LOG).encode()))
    assert clean in (toccf.workdir / "shop/data/manifest.json").read_text()


def test_the_demo_is_seeded_and_labelled_synthetic(toccf):
    first = toccf(SMALL_DEMO).stdout
    assert "synthetic" in first
    assert toccf(SMALL_DEMO).stdout == first != toccf(SMALL_DEMO, "--seed", 1).stdout


def test_preparing_again_keeps_everything_and_a_failure_changes_nothing(toccf):
    Path("log.csv").write_text(text(LOG), "utf-8")
    toccf("prepare shop --from log.csv")
    toccf("train -m pop")
    before = files_in(toccf.workdir)
    toccf("prepare shop --from log.csv")
    toccf("prepare shop --from log.csv --k-core 99", code=1)
    assert "There is no file" in toccf("prepare other --from missing.csv", code=1).stderr
    assert files_in(toccf.workdir) == before
    assert not (toccf.workdir / "other").exists()
    assert "will not be scored" in toccf("prepare shop --from log.csv --seed 1").stderr


def test_the_copy_that_a_killed_run_left_is_removed(toccf):
    words = [*COMMAND, "prepare", "shop", "--from", "-"]
    with subprocess.Popen(words, stdin=subprocess.PIPE) as process:
        process.stdin.write(text(LOG).encode() * 1000)  # more than a pipe and a block hold
        process.kill()
    assert list(toccf.workdir.rglob("source-*"))
    toccf("prepare shop --from -", stdin=text(LOG).encode())
    assert not list(toccf.workdir.rglob(".tmp-*"))


def test_as_keeps_splits_side_by_side(toccf):
    toccf(SMALL_DEMO)
    toccf(SMALL_DEMO, "--as", "by-user", "--split", "last-out")
    sizes = [
        len(read_timeline(toccf.workdir / name / "data").at("train").view.items)
        for name in ("demo", "by-user")
    ]
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize("name", ["../out", "a/b", ".hidden", "x" * 200])
def test_a_name_is_never_a_path(toccf, tmp_path, name):
    assert "cannot name a data set" in toccf(SMALL_DEMO, "--as", name, code=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_names_and_values_are_never_sql_or_patterns(toccf):
    odd = 'it\'s "x"; DROP TABLE kept -- [1]*?'
    header = ("user", "item", '"' + odd.replace('"', '""') + '"', "time")
    Path(f"{odd}.csv").write_text(text(LOG, header=header).replace(",5.0,", ",a'b,"), "utf-8")
    toccf("prepare", odd, "--from", f"{odd}.csv", "--where", f"{odd}=a'b")
    steps = json.loads((toccf.workdir / odd / "data/manifest.json").read_bytes())["steps"]
    assert steps[1]["left"] == sum(event.rating == 5 for event in LOG)


def test_lines_ids_and_columns_have_limits(prepare):
    with pytest.raises(ToccfError, match="line of over 1,000,000 characters"):
        prepare(text(also("1", "x" * 1_000_001)))
    with pytest.raises(ToccfError, match=r"item ID .* over 1,000 characters"):
        prepare(text(also("1", "x" * 1_001)))
    with pytest.raises(ToccfError, match="over 2,000 columns"):
        prepare(("1," * 2_000 + "1\n") * 3)
    assert ("1", "é" * 1_000) in prepare(text(also("1", "é" * 1_000))).everything()


def test_a_line_at_the_limit_is_read(prepare, clean):
    lines = text(LOG).replace("\n", ",x\n").splitlines()
    lines[5] = lines[5].ljust(1_000_000, "図")
    assert prepare("\n".join(lines), rating_above=4.0).fingerprint == clean


def test_damaged_or_newer_data_is_named(prepare):
    folder = prepare(text(LOG)).folder
    arrays, manifest = folder / "events.npz", folder / "manifest.json"
    arrays.write_bytes(arrays.read_bytes()[:-40])
    with pytest.raises(ToccfError, match=r"events\.npz is damaged or missing"):
        read_timeline(folder)
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"format_version": 99}))
    with pytest.raises(ToccfError, match="format version 99"):
        read_timeline(folder)
