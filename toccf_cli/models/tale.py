"""`tale` (Park et al., 2025) predicts each event's item from earlier ones by ridge regression.

Each event is a row of S and of Y. The row of Y holds the event's item. The row of S holds the items
of the user's earlier events, weighted as `event_pairs` describes. With n the popularity of an
entry's item, an entry of S is divided by n ^ source_beta, and one of Y by n ^ beta. The item-item
matrix is (S'S + regularization * I)^-1 S'Y.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from toccf_cli.data.events import positions, sort_order
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.view import View
from toccf_cli.kernels.transitions import LEAST_WEIGHT, EventWindows, PairDecay
from toccf_cli.models.base import Algorithm, Grid, Job
from toccf_cli.models.dense_limits import advising_max_items, matrix_bytes, modelled_items
from toccf_cli.models.event_pairs import EventPairParams, event_windows
from toccf_cli.models.inversion import invert_ridge
from toccf_cli.models.item_matrices import DenseItemMatrix
from toccf_cli.models.pairs import add_gram_matrix
from toccf_cli.models.parallel import even_slices, run_pieces, slices_by_cost
from toccf_cli.models.weights import time_scales

PAIRS_AT_ONCE = 2_000_000  # entries of S held at once; all of S can have `reach` per event
BAND = 32  # rows of the inverse that are multiplied together; their transpose stays in the cache


class TaleParams(EventPairParams):
    regularization: float = Field(
        default=100.0, gt=0, le=1e9, description="the weight of the L2 penalty"
    )
    source_beta: float = Field(
        default=0.15,
        ge=0,
        le=1,
        description="the exponent of an earlier event's popularity penalty",
    )
    beta: float = Field(
        default=0.0, ge=0, le=1, description="the exponent of a target's popularity penalty"
    )
    trend_days: float | None = Field(
        default=None, gt=0, description="count popularity in only so many days up to each event"
    )
    max_items: int = Field(
        default=20_000, ge=1, description="model only this many of the most active items"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("history_decay",)

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            **super().axis_values(train),
            "regularization": [30.0, 100.0, 300.0],
            "source_beta": [0.0, 0.15, 0.3],
            "beta": [0.0, 0.15, 0.3],
            "trend_days": [*time_scales(train), None],
        }


@dataclass(frozen=True)
class _SharedMatrix:
    """Serves as an `Epoch` whose settings share a matrix, and differ only in `history_decay`."""

    shared: DenseItemMatrix
    settings: Sequence[TaleParams]

    def scorer(self, lane: int) -> DenseItemMatrix:
        return replace(self.shared, history_decay=self.settings[lane].history_decay)

    def diverged(self, lane: int) -> bool:
        return not self.shared.is_finite()


def fit(settings: Sequence[TaleParams], job: Job) -> Iterator[_SharedMatrix]:
    """Computes TALE's item-item matrix, which all the settings share."""
    params, train = settings[0], job.train
    kept = modelled_items("TALE", train.item_users, params.max_items)
    with advising_max_items("TALE", len(kept)):
        matrix = _regression(params, kept, job)
    popularity = train.item_users.astype(np.float32)
    scorer = DenseItemMatrix(kept_items=kept, matrix=matrix, popularity=popularity)
    yield _SharedMatrix(scorer, settings)


def _regression(params: TaleParams, kept: Array, job: Job) -> Array:
    """Returns (S'S + regularization * I)^-1 S'Y over the kept items."""
    matrix = np.zeros((len(kept), len(kept)), np.float32)
    by_target = csr_array(matrix.shape, dtype=np.float32)  # Y'S
    for sources, targets in _examples(params, job.train, kept):
        add_gram_matrix(sources, matrix, job)
        by_target = by_target + targets.T.tocsr() @ sources
    invert_ridge("TALE", matrix, params.regularization, job)

    def multiply(band: slice) -> None:  # in place, as each row of the product needs only that row
        matrix[band] = (by_target @ matrix[band].T).T

    run_pieces(multiply, even_slices(len(matrix), BAND), job.threads, job.check_stop)
    return matrix


def _examples(
    params: TaleParams, train: View, kept: Array
) -> Iterator[tuple[csr_array, csr_array]]:
    """Yields the matrices S and Y over the kept items, some rows at a time."""
    windows = event_windows(train.sequences, params.reach)
    event_columns = positions(kept, train.n_items)[windows.items]  # -1 if the item is not kept
    popularity = 1.0 + _event_popularity(windows, params.trend_days)
    source_scales = (event_columns >= 0) * popularity**-params.source_beta
    target_scales = (event_columns >= 0) * popularity**-params.beta

    def rows_of(lengths: Array, events: Array, weights: Array) -> csr_array:
        values = np.where(weights < LEAST_WEIGHT, 0, weights).astype(np.float32)
        starts = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
        rows = csr_array((values, event_columns[events].clip(0), starts), (len(lengths), len(kept)))
        rows.eliminate_zeros()
        return rows

    for part in slices_by_cost(windows.behind, PAIRS_AT_ONCE):
        later, lengths = np.arange(part.start, part.stop), windows.behind[part]
        earlier, weights = _earlier_events(windows, later, params.pair_decay())
        yield (
            rows_of(lengths, earlier, weights * source_scales[earlier]),
            rows_of(np.ones_like(lengths), later, target_scales[later]),
        )


def _earlier_events(
    windows: EventWindows, later: Array, pair_decay: PairDecay
) -> tuple[Array, Array]:
    """Returns the earlier events of all the events `later` in one array, and their weights."""
    lengths = windows.behind[later]
    distances = 1 + np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    later = np.repeat(later, lengths)
    gaps = windows.times[later] - windows.times[later - distances]
    gap_weights = np.maximum(np.exp(-gaps * pair_decay.rate), pair_decay.floor)
    return later - distances, pair_decay.steps[distances] * gap_weights


def _event_popularity(windows: EventWindows, days: float | None) -> Array:
    """Counts the events of each event's item, either in all or in the `days` up to that event."""
    if days is None:
        return np.bincount(windows.items)[windows.items]
    distinct_times = np.unique(windows.times)
    span = int(min(days * DAY, distinct_times[-1] - distinct_times[0]))
    # Ranks among the distinct times stand for times, so that an item and a time fit in one number.
    order = sort_order(windows.items, windows.times)
    times, item_keys = (
        windows.times[order],
        windows.items[order].astype(np.int64) * len(distinct_times),
    )
    keys = item_keys + np.searchsorted(distinct_times, times)
    oldest = item_keys + np.searchsorted(distinct_times, times - span)
    counts = np.empty(len(keys), np.int64)
    counts[order] = np.searchsorted(keys, keys, "right") - np.searchsorted(keys, oldest)
    return counts


def memory(train: View, params: TaleParams) -> int:
    """Estimates the bytes that a fit needs."""
    events, n_items = int(train.counts.sum()), min(train.n_items, params.max_items)
    pairs = params.reach * events
    rows = 120 * events + 80 * min(pairs, PAIRS_AT_ONCE)
    return matrix_bytes(n_items) + rows + 16 * min(pairs, n_items**2)


MODEL = Algorithm(TaleParams, fit, lane_params=("history_decay",), max_lanes=3, memory=memory)
