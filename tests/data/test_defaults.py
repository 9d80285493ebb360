"""What `prepare` does with a log when it is told nothing."""

import pytest
from commands import SMALL_DEMO
from data.logs import DAY, START, Event, text

from toccf_cli.config.model_specs import experiment_models
from toccf_cli.store.prepared_data import read_manifest


def log_with(repeats, gap):
    """Has 200 events, of which that many repeat an earlier one after `gap` seconds."""
    first = [Event(f"u{n % 20}", f"i{n % 37}", 5.0, START + n * DAY) for n in range(200 - repeats)]
    return first + [event._replace(time=event.time + gap) for event in first[:repeats]]


@pytest.mark.parametrize(
    ("repeats", "gap", "expected"), [(10, DAY, "keep"), (9, DAY, "drop"), (40, 60, "drop")]
)
def test_repeats_are_kept_if_a_twentieth_of_the_events_come_back_on_a_later_day(
    prepare, repeats, gap, expected
):
    manifest = prepare(text(log_with(repeats, gap))).manifest
    assert (manifest.options.split, manifest.options.repeats) == ("chronological", expected)
    said = [note for note in manifest.inferred if "on a later day" in note]
    assert len(said) == (gap == DAY)
    assert ("buy-again" in experiment_models({}, manifest)) == (expected == "keep")
    assert "ranker" in experiment_models({}, manifest)


def test_a_flag_settles_repeats_whatever_the_log(prepare):
    assert not prepare(text(log_with(40, DAY)), repeats="drop").manifest.options.keeps_repeats


def test_the_demo_keeps_the_papers_protocol(toccf):
    toccf(SMALL_DEMO)
    manifest = read_manifest(toccf.workdir / "demo" / "data")
    assert (manifest.options.split, manifest.options.repeats) == ("paper", "drop")
    assert "ranker" not in experiment_models({}, manifest)


def test_a_refresh_keeps_what_was_settled(toccf, tmp_path):
    log = log_with(10, DAY)
    (tmp_path / "log.csv").write_text(text(log))
    toccf("prepare shop --from log.csv")
    toccf("train --final -m pop")
    more = [Event(f"u{n % 20}", f"i{n % 37}", 5.0, START + n * DAY) for n in range(190, 215)]
    (tmp_path / "log.csv").write_text(text(log + more))
    toccf("refresh")
    assert read_manifest(toccf.workdir / "shop" / "data").options.keeps_repeats
