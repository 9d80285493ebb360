"""The sorts of events, beside NumPy's plain ones."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from toccf_cli.data.events import Events, sort_order


@pytest.mark.parametrize("size", [0, 1, 2, 255, 256, 1000])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_the_order_is_lexsorts_over_the_whole_range_of_a_type(size, dtype):
    rng, limits = np.random.default_rng(size), np.iinfo(dtype)
    drawn = rng.integers(limits.min, limits.max, 9, dtype)
    values = np.concatenate((np.array([limits.min, limits.max], dtype), drawn, drawn ^ 1))
    columns = rng.choice(values, size), rng.random(size) < 0.5, np.full(size, 7)
    assert_array_equal(sort_order(*columns), np.lexsort(columns[::-1]))


@pytest.mark.parametrize("size", [0, 1, 300])
@pytest.mark.parametrize("file_ties", [False, True])
def test_events_that_share_a_time_are_ordered_by_their_tie_ranks(size, file_ties):
    rng, ids = np.random.default_rng(size), np.array(list("abcdefg"), object)
    users, items = rng.integers(0, 7, (2, size), np.int32)
    times, places = rng.integers(-90, 90, size) * 10**13, rng.permutation(size).astype(np.int32)
    parts = np.zeros(size, np.int8)
    events = Events(users, items, times, parts, ids, ids, places=places if file_ties else None)
    ranks = events.tie_ranks(slice(None))
    assert_array_equal(events.time_order(), np.lexsort((ranks, times)))
    assert_array_equal(events.user_order(), np.lexsort((ranks, times, users)))
