"""Defines what a model is: a class of parameters, and a `fit` that yields after each epoch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task, TaskKind
from toccf_cli.data.view import View
from toccf_cli.models.scorers import Scorer

Grid = dict[str, list[Any]]


class Params(BaseModel):
    """Holds a model's parameters. Each subclass declares their defaults, limits and grid."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    default_axes: ClassVar[tuple[str, ...]] = ()  # the parameters that `tune` searches by default
    table_columns: ClassVar[tuple[str, ...]] = ()  # parameters shown as columns in result tables
    divergence_advice: ClassVar[str] = "regularise it more"  # shown if a fit diverges

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        """Returns the values that `tune` tries for each parameter, unless the user gives others."""
        return {}

    @classmethod
    def overridden(cls, given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """Merges `changes` into the `given` parameters, dropping any that would cancel a change."""
        return {**given, **changes}

    def without_signals(self) -> Self | None:
        """Returns parameters that make the model ignore signals, to measure what signals add.

        It returns None if the model reads no signals, or would have to be tuned again.
        """
        return None

    def summary(self) -> str:
        """Describes the parameters in words, or returns "" if listing them is clear enough."""
        return ""


P = TypeVar("P", bound=Params)


class Cancelled(Exception):
    """Raised inside a fit that was told to stop."""


class Cache:
    """Stores arrays that one fit computed and another can reuse. This base class stores nothing."""

    def recall(self, key: str) -> dict[str, Array] | None:
        """Returns the arrays kept under `key`, which must cover everything that shaped them."""
        return None

    def keep(self, key: str, arrays: Mapping[str, Array]) -> None:
        """Stores arrays under `key`. The cache may drop them at any time."""


@dataclass(frozen=True)
class Job:
    """Holds everything that a fit needs, apart from its parameters."""

    train: View
    seed: int = 0
    threads: int = 1
    epoch: int = 0  # epochs already done
    start: Sequence[Scorer] = ()  # each setting's scorer after `epoch`, to continue from
    stop: Event = field(default_factory=Event)
    parts: Sequence[Scorer] = ()  # the models that a composite combines, fitted on `train`
    # The algorithm and parameters of each part, for a composite that refits them at earlier cuts.
    part_models: Sequence[tuple["Algorithm[Any]", Params]] = ()
    # What the lists must predict, such as the next event. For a model that `reads_task_kind`.
    task_kind: TaskKind = field(default_factory=TaskKind)
    held_out: Task | None = None  # the validation task, for a model that `learns_from_valid`
    cache: Cache = field(default_factory=Cache)

    def check_stop(self) -> None:
        """Raises `Cancelled` if the fit should stop. Call it at least a few times a second."""
        if self.stop.is_set():
            raise Cancelled


class Epoch(Protocol):
    """Gives access to a fit's state after an epoch, and is valid only until the next epoch.

    One fit may train several settings side by side. A lane is a setting's index among them.
    """

    def scorer(self, lane: int) -> Scorer:
        """Returns a copy of the lane's scorer, from which `Job.start` can continue exactly."""

    def diverged(self, lane: int) -> bool:
        """Tells whether the lane has diverged. It must be cheap enough to ask after every epoch."""


@dataclass(frozen=True)
class Algorithm(Generic[P]):
    """Describes a model to the rest of toccf: how to fit it, and how it may be tuned and cached."""

    params: type[P]
    # Trains the settings side by side. With `epochs` it never ends, and the caller stops it.
    fit: Callable[[Sequence[P], Job], Iterator[Epoch]]
    random: bool = False  # whether the seed changes the fit
    epochs: str | None = None  # the name of the parameter that counts epochs, if there is one
    patience: int | None = None  # `tune` ends a run after this many scored epochs without a gain
    lane_params: tuple[str, ...] = ()  # the parameters in which the settings of one fit may differ
    max_lanes: int = 1  # the most settings that one fit trains side by side
    quick: bool = False  # takes seconds, so `evaluate` fits it on the spot
    checkpointed: bool = True  # whether a finished fit, unless quick, is worth a checkpoint
    for_repeats: bool = False  # joins every experiment where a user's past items can be listed
    for_signals: bool = False  # joins every experiment whose data has signals
    default_baseline: bool = False  # the baseline of significance tests, if --baseline is unset
    for_own_logs: bool = False  # joins the default models on a log that the user brought
    reads_task_kind: bool = False  # whether it reads `Job.task_kind`
    # Whether a setting reads `View.all_events`. Only then does a trial's key cover the signals.
    reads_signals: Callable[[P], bool] = lambda _: False
    # Hashes what the model reads of a view's table of items, for a trial's key. None if nothing.
    catalog_key: Callable[[View], str] | None = None
    needs_catalog: bool = False  # needs a table of items, and is a default model if there is one
    learns_from_valid: bool = False  # whether it reads `Job.held_out`
    # Estimates the bytes that a fit needs.
    memory: Callable[[View, P], int] = lambda train, _: 64 * len(train.items)
    version: int | str = 1  # change it when results change, so that stored trials are not reused


@dataclass(frozen=True)
class Solved:
    """Wraps a single scorer as an `Epoch`."""

    result: Scorer

    def scorer(self, lane: int) -> Scorer:
        return self.result

    def diverged(self, lane: int) -> bool:
        return not self.result.is_finite()


def closed_form(solve: Callable[[P, Job], Scorer]) -> Callable[[Sequence[P], Job], Iterator[Epoch]]:
    """Turns a function that solves a model in one go into an `Algorithm.fit`."""

    def fit(settings: Sequence[P], job: Job) -> Iterator[Epoch]:
        (params,) = settings
        yield Solved(solve(params, job))

    return fit
