"""Defines composites: models that are built from the fits of other models, their parts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self

from pydantic import AfterValidator, BeforeValidator, Field

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.models.base import Params
from toccf_cli.models.plugins.references import absolute_reference
from toccf_cli.models.scorers import Scorer

# Model names, as a list or as comma-separated text. A plugin's path is made absolute, because a
# relative one in a saved config would start from that config's folder.
Names = Annotated[
    list[Annotated[str, AfterValidator(lambda name: absolute_reference(name, Path.cwd()))]],
    BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v),
]


class Component(Params):
    """Names one part of a composite: a kind of model with its parameters."""

    name: str
    kind: str
    params: dict[str, Any] = Field(default_factory=dict)


class ValidationTasks(Protocol):
    """Lets a composite fit its parts and score them on validation data, to combine them well."""

    @property
    def tasks(self) -> Sequence[Task]:
        """The tasks to score on. With a horizon, there is one per period, and they are pooled."""

    @property
    def k(self) -> int:
        """The cut-off of the metric that is being tuned for."""

    def fit(self, components: Sequence[Component]) -> list[list[Scorer]]:
        """Fits the components on each task's training events. The result has a list per task."""

    def lists(self, scorer: Scorer, task: Task, depth: int) -> Array:
        """Returns the scorer's top `depth` items for each user of the task."""

    def values(self, lists: Array, task: Task) -> Array:
        """Returns each user's value of the metric that is being tuned for."""


class CompositeParams(Params):
    """Holds a composite's parameters.

    `tune` first tunes the `components`, then calls `with_parts`, and then searches any other
    parameters.
    """

    components: Names  # the models to tune; `parts`, in a subclass, holds what tuning chose

    # These say what the composite is built from, so `tune` cannot search over them.
    structure: ClassVar[tuple[str, ...]] = ("components", "parts")

    def component_names(self, for_repeats: Sequence[str]) -> list[str]:
        """Returns the models to tune. `for_repeats` are the baselines for data with repeats."""
        return self.components

    def with_parts(self, tuned: Sequence[Component], validation: ValidationTasks) -> Self:
        """Returns these parameters with `parts` filled in from the tuned components."""
        raise NotImplementedError

    def required_parts(self) -> Sequence[Component] | None:
        """Returns the fits that `Job.parts` must hold, or None if `tune` has yet to choose them."""
        raise NotImplementedError
