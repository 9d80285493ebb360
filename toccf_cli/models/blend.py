"""A weighted sum of other models' standardised scores, with weights for cold and warm users."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.models.base import Params
from toccf_cli.models.scorers import Scorer


class Part(Params):
    name: str
    kind: str
    params: dict[str, Any] = {}
    cold: float
    warm: float


class BlendParams(Params):
    components: list[str] = Field(
        ["tsl", "ease", "rp3beta"], description="the models to tune and combine, beside the trends"
    )
    parts: list[Part] = Field([], description="what `tune` chose: each part and its two weights")

    def summary(self) -> str:
        return "; ".join(f"{group}: {self._shares(group)}" for group in ("warm", "cold"))

    def _shares(self, group: str) -> str:
        weights = sorted(((getattr(part, group), part.name) for part in self.parts), reverse=True)
        return ", ".join(f"{name} {weight:.2f}" for weight, name in weights if weight)


@dataclass(frozen=True, eq=False)
class Blend(Scorer):
    parts: tuple[Scorer, ...]
    cold_weights: Array
    warm_weights: Array

    def scores(self, users: Histories, rows: Array) -> Array:
        weights = np.where(users.lengths[:, None] > 0, self.warm_weights, self.cold_weights)
        return sum(
            weights[:, [n]] * standardised(part.scores(users, rows))
            for n, part in enumerate(self.parts)
        )


def standardised(scores: Array) -> Array:
    spread = scores.std(axis=1, keepdims=True)
    return (scores - scores.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)


def assemble(params: BlendParams, scorers: Sequence[Scorer]) -> Blend:
    cold, warm = np.array([(part.cold, part.warm) for part in params.parts]).T
    return Blend(tuple(scorers), cold.copy(), warm.copy())
