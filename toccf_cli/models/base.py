"""What a model is: a strict parameter class and a `fit` that yields after each epoch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task, TaskKind
from toccf_cli.data.view import View
from toccf_cli.models.scorers import Scorer

Grid = dict[str, list[Any]]


class Params(BaseModel):
    """The only home of a model's defaults and grid."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    default_axes: ClassVar[tuple[str, ...]] = ()  # what a bare `tune` searches
    table_columns: ClassVar[tuple[str, ...]] = ()  # those that get a column of their own in a table
    divergence_advice: ClassVar[str] = "regularise it more"

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        """The values to try on each axis that the user names without giving any."""
        return {}

    @classmethod
    def overridden(cls, given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """`given` with `changes` on top, less whatever would make a change count for nothing."""
        return {**given, **changes}

    def summary(self) -> str:
        """What was chosen, in words, if a list of the parameters would not tell a reader."""
        return ""


P = TypeVar("P", bound=Params)


class Cancelled(Exception):
    """The fit was told to stop."""


class Cache:
    """Arrays that one fit computed and another can use. This one remembers nothing."""

    def recall(self, key: str) -> dict[str, Array] | None:
        """`key` must tell of everything that shaped the arrays, such as a view's `key`."""
        return None

    def keep(self, key: str, arrays: Mapping[str, Array]) -> None:
        """They may be forgotten at any time."""


@dataclass(frozen=True)
class Job:
    """Everything that a fit needs but its parameters."""

    train: View
    seed: int = 0
    threads: int = 1
    epoch: int = 0  # epochs already done
    start: Sequence[Scorer] = ()  # each setting's scorer after `epoch`, to continue from
    stop: Event = field(default_factory=Event)
    parts: Sequence[Scorer] = ()  # the fits on `train` that a composite's `required_parts` named
    # How each of those was made, for a composite that fits them on earlier views too.
    part_models: Sequence[tuple["Algorithm[Any]", Params]] = ()
    task_kind: TaskKind = field(default_factory=TaskKind)  # for a model that `reads_task_kind`
    held_out: Task | None = None  # for one that `learns_from_valid`, where no refit is allowed
    cache: Cache = field(default_factory=Cache)

    def check_stop(self) -> None:
        """Call between slices of work, at least a few times a second."""
        if self.stop.is_set():
            raise Cancelled


class Epoch(Protocol):
    """The state after an epoch, valid until the next. A lane is a position in the settings."""

    def scorer(self, lane: int) -> Scorer:
        """A copy, from which `Job.start` continues exactly."""

    def diverged(self, lane: int) -> bool:
        """Cheap enough to ask after every epoch."""


@dataclass(frozen=True)
class Algorithm(Generic[P]):
    params: type[P]
    # Advances the settings together. With `epochs` it never ends: the caller decides when to stop.
    fit: Callable[[Sequence[P], Job], Iterator[Epoch]]
    random: bool = False  # whether the seed changes the fit
    epochs: str | None = None  # the parameter that counts them
    patience: int | None = None  # stops on that axis without a gain, after which `tune` ends a run
    lockstep: tuple[str, ...] = ()  # the parameters in which the settings of one fit may differ
    max_lanes: int = 1
    quick: bool = False  # takes seconds, so `evaluate` fits it on the spot
    checkpointed: bool = True  # whether a finished fit, unless quick, is worth a checkpoint
    for_repeats: bool = False  # joins every experiment whose data keeps repeats
    default_baseline: bool = (
        False  # the others are tested against it, unless --baseline names another
    )
    # Without a horizon, it is searched only for its own sake: on the spot, and as a composite's
    # part, it keeps its defaults.
    plain_baseline: bool = False
    reads_task_kind: bool = False  # whether it reads `Job.task_kind`
    learns_from_valid: bool = False  # whether it reads `Job.held_out`
    memory: Callable[[View, P], int] = lambda train, _: 64 * len(train.items)  # bytes
    version: int | str = 1  # change it when results change, so that stored trials are not reused


@dataclass(frozen=True)
class Solved:
    """An `Epoch` with one lane."""

    result: Scorer

    def scorer(self, lane: int) -> Scorer:
        return self.result

    def diverged(self, lane: int) -> bool:
        return not self.result.is_finite()


def closed_form(solve: Callable[[P, Job], Scorer]) -> Callable[[Sequence[P], Job], Iterator[Epoch]]:
    """The `fit` of a model that has no epochs."""

    def fit(settings: Sequence[P], job: Job) -> Iterator[Epoch]:
        (params,) = settings
        yield Solved(solve(params, job))

    return fit
