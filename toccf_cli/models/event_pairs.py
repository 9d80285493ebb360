"""Weighs pairs of one user's events by how close they are, for `markov` and `tale`."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import DAY, Sequences
from toccf_cli.data.view import View
from toccf_cli.kernels.transitions import EventWindows, PairDecay
from toccf_cli.models.base import Grid, Params
from toccf_cli.models.weights import time_scales


class EventPairParams(Params):
    """Holds the parameters that weigh a pair of events.

    Two events d positions and g days apart weigh
    step_decay ^ (d - 1) * max(exp(-g / gap_scale), gap_floor).
    """

    reach: int = Field(default=30, ge=1, le=1000, description="the most places between two events")
    step_decay: float = Field(
        default=0.9, gt=0, le=1, description="the factor for each further place between them"
    )
    gap_scale: float = Field(
        default=1.0, gt=0, description="days between them in which the weight falls to 1/e"
    )
    gap_floor: float = Field(
        default=0.4, ge=0, le=1, description="the lowest factor for a gap in time; 1 ignores gaps"
    )
    history_decay: float = Field(
        default=0.6, gt=0, le=1, description="the factor for each place from a history's end"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("history_decay",)

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            "reach": [1, 3, 10, 30],
            "step_decay": [0.5, 0.7, 0.9],
            "gap_scale": time_scales(train),
            "gap_floor": [0.1, 0.4, 1.0],
            "history_decay": [0.4, 0.6, 0.8],
        }

    def pair_decay(self) -> PairDecay:
        """Returns the weighting for the kernels. `steps[d]` is the factor for d positions apart."""
        steps = self.step_decay ** np.arange(-1.0, self.reach).clip(0)
        return PairDecay(steps, 1 / (self.gap_scale * DAY), float(self.gap_floor))


def event_windows(sequences: Sequences, reach: int) -> EventWindows:
    """Finds how many earlier and later events of its user, up to `reach`, each event pairs with."""
    positions = np.arange(len(sequences.items)) - np.repeat(
        sequences.indptr[:-1], sequences.lengths
    )
    behind = np.minimum(positions, reach).astype(np.int32)
    ahead = np.minimum(np.repeat(sequences.lengths - 1, sequences.lengths) - positions, reach)
    return EventWindows(sequences.items, sequences.times, behind, ahead.astype(np.int32))
