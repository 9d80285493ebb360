"""A further column of the log stays with its events, wherever they go."""

from dataclasses import replace

import numpy as np

from toccf_cli.data.demo import generate
from toccf_cli.data.manifest import Step
from toccf_cli.data.options import DataOptions
from toccf_cli.data.split import split_log
from toccf_cli.data.view import View
from toccf_cli.store.encoding import read_arrays, write_arrays
from toccf_cli.store.prepared_data import events_from, write_events
from toccf_cli.store.table_files import as_arrays, as_fields

SHOPS = np.array(["north", "sü/d", "=east"], object)


def timeline_of(log):
    options = DataOptions(split="chronological", repeats="keep", k_core=2, window=200.0)
    return split_log(log, options, [Step(reason="read", dropped=0, left=len(log))]).timeline


def log():
    """Both columns follow from the time, which shows whether they are still in their rows."""
    events = generate(2000, 60, 30, 0)
    columns = {"hour": events.times / 3.6e9, "shop": (events.times // 10**6 % 3).astype(np.int32)}
    return replace(events, columns=columns, labels={"shop": SHOPS})


def assert_in_step(table, labels):
    assert np.array_equal(table.columns["hour"], table.times / 3.6e9)
    assert np.array_equal(labels["shop"][table.columns["shop"]], SHOPS[table.times // 10**6 % 3])


def test_it_passes_through_the_split_the_filters_and_the_stores(tmp_path):
    timeline = timeline_of(log())
    write_events(tmp_path, timeline.events, {})
    stored = events_from(read_arrays(tmp_path / "events.npz"), tmp_path, 0)
    view = replace(timeline, events=stored).at("train").view
    write_arrays(tmp_path / "view.npz", as_arrays(view))
    loaded = View(**as_fields(read_arrays(tmp_path / "view.npz")))
    assert loaded.key == view.key
    for table in (stored, loaded.events, loaded.take(np.array([3, -1, 0])).sequences):
        assert_in_step(table, loaded.labels)


def test_a_views_key_follows_its_values_and_not_their_codes():
    def key(**changes):
        return timeline_of(replace(log(), **changes)).at("train").view.key

    recoded = log().columns | {"shop": 2 - log().columns["shop"]}
    assert key(columns=recoded, labels={"shop": SHOPS[::-1]}) == key()
    assert key(columns=recoded) != key()
    assert key(columns={}) != key()
