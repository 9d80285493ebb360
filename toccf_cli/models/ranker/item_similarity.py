"""Computes item similarity at a cut: co-occurrence for all items, EASE for the most active.

`period` is the unit of the half-lives, in microseconds. Under `last_out` each user is cut at a
different time, so nothing decays with age.
"""

import numpy as np

from toccf_cli.data.events import sort_order
from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.kernels.sequence_cooccurrence import (
    KINDS,
    SAMPLED_EVENTS,
    IndexedSequences,
    count_cooccurrences,
)
from toccf_cli.models.base import Job
from toccf_cli.models.inversion import invert
from toccf_cli.models.pairs import column_sums, gram_matrix, pair_matrix
from toccf_cli.models.parallel import run_pieces, slices_by_cost
from toccf_cli.models.ranker.popularity import visit_length

MOST_NEIGHBORS, FEWEST_NEIGHBORS = 100, 12  # per item
TOTAL_NEIGHBORS = 20_000_000  # over all items, so a large catalogue keeps fewer for each
COOCCURRENCE_HALF_LIFE, EASE_HALF_LIFE = 4, 24  # periods
# Each kind of co-occurrence is divided by the two items' counts, raised to these powers.
SOURCE_POWERS, TARGET_POWERS = (0.5, 0.6, 0.6, 0.6), (0.5, 0.2, 0.3, 0.1)
EVENTS_PER_PIECE = 200_000
EASE_ITEMS, EASE_PENALTY = 1500, 300.0


def cooccurrence(view: View, period: float, last_out: bool, job: Job) -> tuple[Array, Array, Array]:
    """Returns each item's neighbours as compressed sparse rows: starts, items and values.

    The values have a column for each kind of co-occurrence in `kernels/sequence_cooccurrence.py`.
    """
    sequences = view.sequences
    positions = sort_order(sequences.items)
    counts = np.bincount(sequences.items, minlength=view.n_items)
    indexed = IndexedSequences(
        sequences.indptr,
        sequences.items,
        sequences.times,
        _recency(view, sequences.times, np.inf if last_out else COOCCURRENCE_HALF_LIFE * period),
        np.concatenate(([0], np.cumsum(counts))),
        positions,
        sequences.entry_rows()[positions],
        float(visit_length(view)),
    )
    powers = np.array([SOURCE_POWERS, TARGET_POWERS], np.float32)[:, None]
    scales = (counts + 1).astype(np.float32)[:, None] ** -powers
    width = int(np.clip(TOTAL_NEIGHBORS // view.n_items, FEWEST_NEIGHBORS, MOST_NEIGHBORS))
    targets = np.full((view.n_items, width), -1, np.int32)
    values = np.empty((*targets.shape, KINDS), np.float32)

    def fill(part: slice) -> None:
        slots = np.zeros(view.n_items, np.uint32)
        count_cooccurrences(part.start, indexed, scales, slots, targets[part], values[part])

    pieces = slices_by_cost(np.minimum(counts, SAMPLED_EVENTS) + 4, EVENTS_PER_PIECE)
    run_pieces(fill, pieces, job.threads, job.check_stop)
    kept = targets >= 0
    starts = np.concatenate(([0], np.cumsum(kept.sum(axis=1))))
    return starts, targets[kept], values.reshape(-1, KINDS).compress(kept.ravel(), axis=0)


def ease_matrix(view: View, period: float, last_out: bool, job: Job) -> tuple[Array, Array]:
    """Returns the most active items, and EASE's item-item matrix among them."""
    half_life = np.inf if last_out else EASE_HALF_LIFE * period
    weights = _recency(view, view.times, half_life)
    pairs = pair_matrix(view, weights / weights.mean())
    activity = column_sums(pairs) * (view.item_users > 1)
    kept = np.argsort(-activity, kind="stable")[: min(EASE_ITEMS, int(np.count_nonzero(activity)))]
    kept = np.sort(kept).astype(np.int32)
    if not len(kept):
        return kept, np.zeros((0, 0), np.float32)
    matrix = gram_matrix(pairs[:, kept].sqrt(), job)
    # The extra 1% keeps a huge log's matrix invertible in single precision.
    np.fill_diagonal(matrix, 1.01 * matrix.diagonal() + EASE_PENALTY)
    invert(matrix, job)
    matrix /= -matrix.diagonal()
    np.fill_diagonal(matrix, 0)
    matrix[np.abs(matrix) < 1e-12] = 0  # subnormal products are slow
    return kept, matrix


def _recency(view: View, times: Array, half_life: float) -> Array:
    """Returns weights that halve with each `half_life` of age."""
    weights: Array = np.exp2(-np.minimum((view.now - times) / half_life, 16), dtype=np.float32)
    return weights
