"""How items go together at a cut: sparse links for all, and a regression among the most active."""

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

MOST_LINKS, FEWEST_LINKS, ALL_LINKS = 100, 12, 20_000_000  # per item, per item, in all
LINK_HALF_LIFE, REGRESSION_HALF_LIFE = 4, 24  # periods
SOURCE_POWERS, TARGET_POWERS = (0.5, 0.6, 0.6, 0.6), (0.5, 0.2, 0.3, 0.1)  # of the count, by kind
EVENTS_PER_PIECE = 200_000
REGRESSED, PENALTY = 1500, 300.0


def links(view: View, period: float, timeless: bool, job: Job) -> tuple[Array, Array, Array]:
    """Compressed sparse rows, with KINDS strengths in each entry."""
    sequences = view.sequences
    positions = sort_order(sequences.items)
    counts = np.bincount(sequences.items, minlength=view.n_items)
    trails = IndexedSequences(
        sequences.indptr,
        sequences.items,
        sequences.times,
        _freshness(view, sequences.times, np.inf if timeless else LINK_HALF_LIFE * period),
        np.concatenate(([0], np.cumsum(counts))),
        positions,
        sequences.entry_rows()[positions],
        float(visit_length(view)),
    )
    powers = np.array([SOURCE_POWERS, TARGET_POWERS], np.float32)[:, None]
    scales = (counts + 1).astype(np.float32)[:, None] ** -powers
    width = int(np.clip(ALL_LINKS // view.n_items, FEWEST_LINKS, MOST_LINKS))
    targets = np.full((view.n_items, width), -1, np.int32)
    strengths = np.empty((*targets.shape, KINDS), np.float32)

    def link(part: slice) -> None:
        slots = np.zeros(view.n_items, np.int32)
        count_cooccurrences(part.start, trails, scales, slots, targets[part], strengths[part])

    pieces = slices_by_cost(np.minimum(counts, SAMPLED_EVENTS) + 4, EVENTS_PER_PIECE)
    run_pieces(link, pieces, job.threads, job.check_stop)
    kept = targets >= 0
    starts = np.concatenate(([0], np.cumsum(kept.sum(axis=1))))
    return starts, targets[kept], strengths.reshape(-1, KINDS)[kept.ravel()]


def regression(view: View, period: float, timeless: bool, job: Job) -> tuple[Array, Array]:
    """The most active items, and EASE's matrix among them."""
    half_life = np.inf if timeless else REGRESSION_HALF_LIFE * period
    weights = _freshness(view, view.times, half_life)
    pairs = pair_matrix(view, weights / weights.mean())
    activity = column_sums(pairs) * (view.item_users > 1)
    kept = np.argsort(-activity, kind="stable")[: min(REGRESSED, int(np.count_nonzero(activity)))]
    kept = np.sort(kept).astype(np.int32)
    if not len(kept):
        return kept, np.zeros((0, 0), np.float32)
    matrix = gram_matrix(pairs[:, kept].sqrt(), job)
    # The second term keeps a huge log's matrix invertible in single precision.
    np.fill_diagonal(matrix, 1.01 * matrix.diagonal() + PENALTY)
    invert(matrix, job)
    matrix /= -matrix.diagonal()
    np.fill_diagonal(matrix, 0)
    matrix[np.abs(matrix) < 1e-12] = 0  # subnormal products are slow
    return kept, matrix


def _freshness(view: View, times: Array, half_life: float) -> Array:
    weights: Array = np.exp2(-np.minimum((view.now - times) / half_life, 16), dtype=np.float32)
    return weights
