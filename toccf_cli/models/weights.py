"""Defines the time weights that the models share, by which older (user, item) pairs count less."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.view import View
from toccf_cli.models.ages import ages
from toccf_cli.models.base import Grid, Params

Decay = Literal["none", "inverse", "power", "exponential", "window"]

DEFAULT_SCALES = {"inverse": 1.0, "power": 1.0, "exponential": 30.0, "window": 30.0}  # days


class TimeWeighted(Params):
    """Holds the parameters of a model whose training pairs can count less as they age."""

    decay: Decay = Field(default="none", description="how a pair's weight falls with its age")
    scale: float | None = Field(default=None, gt=0, description="the decay's time scale, in days")
    power: float = Field(default=0.5, gt=0, le=10, description="the exponent of the `power` decay")
    normalize: bool = Field(default=False, description="rescale the weights to mean 1")
    signal_weight: float = Field(
        default=0.0, ge=0, le=1, description="what an item with only signals counts beside a target"
    )

    @model_validator(mode="before")
    @classmethod
    def _pair_decay_with_scale(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fills in what `decay`, `scale` and `power` imply for each other.

        A `scale` alone means exponential decay, and a `power` alone means power decay. `scale=None`
        alone means no decay. A value that the decay does not use returns to its default.
        """
        implied = "power" if "power" in given else cls.model_fields["decay"].default
        decay = given.get("decay", "none" if given.get("scale", 1) is None else implied)
        if decay != "power" and type(given.get("power")) in (int, float):
            given = {key: value for key, value in given.items() if key != "power"}
        scale = given.get("scale")
        if decay == "none" and "decay" not in given and scale is not None:
            decay = "exponential"
        if decay == "none" or scale is None:
            scale = DEFAULT_SCALES.get(str(decay))
        return {**given, "decay": decay, "scale": scale}

    @classmethod
    def overridden(cls, given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """Merges `changes` into `given`, dropping a decay that a new scale or power overrules."""
        kept = dict(given)
        if "decay" not in changes:
            toggles_decay = changes.get("scale", 1) in (None, "none") or kept.get("decay") == "none"
            if "power" in changes or ("scale" in changes and toggles_decay):
                kept.pop("decay", None)
                kept.pop("power", None)
        return {**kept, **changes}

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        scales: list[float | None] = [*time_scales(train)]
        return {
            "decay": ["none", "inverse", "power", "exponential", "window"],
            "scale": [*scales, None] if cls.model_fields["decay"].default == "none" else scales,
            "power": [0.25, 0.5, 1.0, 2.0],
            "normalize": [False, True],
            "signal_weight": [0.0, 0.1, 0.5],
        }


class RecencyWeighted(TimeWeighted):
    """Holds the parameters of a model that can also favour a history's latest items in scoring."""

    history_half_life: float | None = Field(
        default=None, gt=0, description="days in which a history item's weight in the scores halves"
    )

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {**super().axis_values(train), "history_half_life": [*time_scales(train), None]}


def time_scales(train: View) -> list[float]:
    """Returns the half-lives worth trying: powers of three up to the log's span in days.

    They start from 1, or from lower for a log of under nine days.
    """
    span = max(train.now - int(train.times.min()), 1_000_000) / DAY  # at least a second
    top = math.floor(math.log(span, 3) + 1e-9)
    return [float(f"{3.0**power:.6g}") for power in range(0 if top >= 2 else top - 4, top + 1)]


def pair_weights(train: View, params: TimeWeighted) -> Array:
    """Returns a float64 weight for each training pair.

    The newest pair's time weight is 1. `train.strengths`, if set, then scales down the pairs that
    have only signals. Last, `normalize` rescales the weights to mean 1.
    """
    weights = _time_weights(train, params)
    weights = weights if train.strengths is None else weights * train.strengths
    return weights / weights.mean() if params.normalize else weights


def _time_weights(train: View, params: TimeWeighted) -> Array:
    if params.scale is None:
        return np.ones(len(train.items))
    age = ages(train.times, train.now, params.scale) / params.scale
    weights: Array
    if params.decay == "exponential":
        weights = np.exp2(-age)
    elif params.decay == "window":
        weights = (age < 1).astype(np.float64)
    else:
        weights = 1 / (1 + age) ** (params.power if params.decay == "power" else 1)
    return weights


def recent_popularity(train: View, weights: Array) -> Array:
    """Sums each item's pair weights, in float64."""
    return np.bincount(train.items, weights, train.n_items)
