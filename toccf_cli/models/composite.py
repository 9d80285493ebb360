"""Models that are built from the fits of other models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self

from pydantic import AfterValidator, BeforeValidator, Field

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.models.base import Params
from toccf_cli.models.plugins.references import absolute_reference
from toccf_cli.models.scorers import Scorer

# A file's path is kept in full, since a saved config's relative ones start from its own folder.
Names = Annotated[
    list[Annotated[str, AfterValidator(lambda name: absolute_reference(name, Path.cwd()))]],
    BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v),
]


class Component(Params):
    """A fit that a composite needs."""

    name: str
    kind: str
    params: dict[str, Any] = Field(default_factory=dict)


class ValidationTasks(Protocol):
    """The tuner's means, lent to a composite that learns on `valid` how to join its parts."""

    @property
    def tasks(self) -> Sequence[Task]:
        """One, or one for each period that is pooled."""

    @property
    def k(self) -> int:
        """That of the objective."""

    def fit(self, components: Sequence[Component]) -> list[list[Scorer]]:
        """For each task, the components' fits on its view."""

    def lists(self, scorer: Scorer, task: Task, depth: int) -> Array: ...

    def values(self, lists: Array, task: Task) -> Array:
        """Each user's value of the objective."""


class CompositeParams(Params):
    """`tune` first tunes the `components`, then calls `with_parts`, then searches any axes."""

    components: Names

    # What `with_parts` owns; these cannot be axes.
    structure: ClassVar[tuple[str, ...]] = ("components", "parts")

    def component_names(self, for_repeats: Sequence[str]) -> list[str]:
        """The names of the models to tune. `for_repeats` are those that the data adds."""
        return self.components

    def with_parts(self, tuned: Sequence[Component], validation: ValidationTasks) -> Self:
        """These parameters with the `parts` that `required_parts` will name."""
        raise NotImplementedError

    def required_parts(self) -> Sequence[Component] | None:
        """The fits to hand to `fit` as `Job.parts`; None if only `tune` can tell."""
        raise NotImplementedError
