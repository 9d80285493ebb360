"""`markov` recommends what other users chose soon after the last items of a history.

M[s, t] sums the weights of all pairs of one user's events in which item s comes before item t.
`event_pairs` gives those weights. With n an item's events plus 1, the item-item entry (s, t) is
(M[s, t] + backward * M[t, s]) / (n_s ^ source_beta * n_t ^ beta).
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from toccf_cli.data.events import sort_order
from toccf_cli.data.view import View
from toccf_cli.kernels.transitions import keep_transitions
from toccf_cli.models.base import Algorithm, Grid, Job, closed_form
from toccf_cli.models.event_pairs import EventPairParams, event_windows
from toccf_cli.models.item_matrices import SparseItemMatrix
from toccf_cli.models.pairs import TERMS_PER_PIECE
from toccf_cli.models.parallel import run_pieces, slices_by_cost


class MarkovParams(EventPairParams):
    backward: float = Field(
        default=0.3, ge=0, le=1, description="what a pair also counts in the other direction"
    )
    source_beta: float = Field(
        default=0.5, ge=0, le=2, description="the exponent of a history item's popularity penalty"
    )
    beta: float = Field(
        default=0.0, ge=0, le=2, description="the exponent of a listed item's popularity penalty"
    )
    neighbors: int = Field(default=200, ge=1, description="the likeliest successors kept per item")

    default_axes: ClassVar[tuple[str, ...]] = ("backward", "gap_floor", "history_decay")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            **super().axis_values(train),
            "backward": [0.0, 0.3, 1.0],
            "source_beta": [0.2, 0.5, 0.8],
            "beta": [0.0, 0.2, 0.4],
            "neighbors": [50, 200, 800],
        }


def transition_matrix(params: MarkovParams, job: Job) -> csr_array:
    """Returns the items x items matrix, with the `neighbors` highest entries of each row."""
    n_items, windows = job.train.n_items, event_windows(job.train.sequences, params.reach)
    n_events = np.bincount(windows.items, minlength=n_items)
    event_starts = np.concatenate(([0], np.cumsum(n_events)))
    events_by_item = sort_order(windows.items)
    pairs_per_event = windows.ahead + windows.behind if params.backward else windows.ahead
    pairs_per_item = np.bincount(windows.items, pairs_per_event, n_items).astype(np.int64)
    # Most items of a large catalogue have far fewer successors than `neighbors`.
    row_sizes = np.minimum(pairs_per_item, min(params.neighbors, n_items))
    starts = np.concatenate(([0], np.cumsum(row_sizes)))
    targets, values = np.full(starts[-1], -1, np.int32), np.zeros(starts[-1], np.float32)
    weighting = params.pair_decay(), float(params.backward), (n_events + 1.0) ** -params.beta

    def fill(part: slice) -> None:
        rows = slice(part.start, part.stop + 1)
        keep_transitions(
            event_starts[rows], events_by_item, windows, *weighting, starts[rows], targets, values
        )

    run_pieces(fill, slices_by_cost(pairs_per_item, TERMS_PER_PIECE), job.threads, job.check_stop)
    values *= np.repeat(((n_events + 1.0) ** -params.source_beta).astype(np.float32), row_sizes)
    # A needless int64 would make SciPy widen `targets`.
    index_type = np.int32 if starts[-1] < 2**31 else np.int64
    matrix = csr_array((values, targets, starts.astype(index_type)), (n_items, n_items))
    matrix.eliminate_zeros()
    return matrix


def solve(params: MarkovParams, job: Job) -> SparseItemMatrix:
    scorer = SparseItemMatrix.of(transition_matrix(params, job), job.train.item_users, None)
    return replace(scorer, history_decay=params.history_decay)


def memory(train: View, params: MarkovParams) -> int:
    """Estimates the bytes that a fit needs."""
    events = int(train.counts.sum())
    cells = min(2 * params.reach * events, train.n_items * min(params.neighbors, train.n_items))
    return 100 * events + 20 * cells


MODEL = Algorithm(MarkovParams, closed_form(solve), memory=memory)
