"""Fitted models as arrays only. Ranking, saving and explaining are written once, against these."""

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from toccf_cli.data.interactions import Array, Histories


@dataclass(frozen=True, eq=False)
class Scorer:
    """Every field is an array, a number or None, so that any scorer can be saved as it is."""

    # Whether `scores` serves a history that it was not fitted on (row -1, but not empty).
    serves_histories: ClassVar[bool] = True

    def scores(self, users: Histories, rows: Array) -> Array:
        """A new users x items array; `rows` has each user's training row, or -1."""
        raise NotImplementedError

    def is_finite(self) -> bool:
        values = (getattr(self, field.name) for field in fields(self))
        return all(np.isfinite(value).all() for value in values if value is not None)


@dataclass(frozen=True, eq=False)
class Popularity(Scorer):
    """The same scores for everyone."""

    bias: Array  # float64


@dataclass(frozen=True, eq=False)
class UserFactors(Scorer):
    """User factors x item factors + bias; a cold user gets the bias."""

    serves_histories: ClassVar[bool] = False

    user_factors: Array  # float32, users x d
    item_factors: Array  # float32, items x d
    bias: Array  # float32


@dataclass(frozen=True, eq=False)
class PooledFactors(Scorer):
    """Pooled history x item factors + bias; a cold user gets the bias.

    With h the history weights and H the history without the target item, the pool is
    the sum of h_j W_j over H, divided by the square root of the sum of h_j squared over H.
    """

    history_factors: Array  # float32, items x d: W
    item_factors: Array  # float32, items x d: V
    bias: Array  # float32
    user_bias: Array  # float32; moves no rank, so is left out of scores, but training resumes on it
    history_half_life: float | None = None
