"""Scores models on one held-out part of a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from toccf_cli.data.manifest import Manifest, dataset_label
from toccf_cli.data.tasks import Task
from toccf_cli.errors import ToccfError, UsageError, nearest
from toccf_cli.evaluation.metrics import with_standard
from toccf_cli.evaluation.published import Published
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.results import Results
from toccf_cli.evaluation.summary import BEST, Summary
from toccf_cli.models.registry import algorithm_of


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Holds several models' lists for one held-out part, and scores them on demand.

    It keeps the task and the lists, so that a report can measure more than the main table shows.
    """

    dataset: str
    manifest: Manifest
    split: Literal["test", "valid"]
    task: Task
    models: list[Ranked]
    ks: Sequence[int]  # the cut-offs, ascending
    metrics: Sequence[str] = ()  # those that were asked for; the standard ones are measured too
    baseline: str | None = None  # a model or BEST; see `default_baseline` for None
    names: Mapping[str, str] = field(default_factory=dict)  # display names, as in `Summary`
    rules: str = ""  # the list rules, in words
    published: Sequence[Published] = ()

    def __post_init__(self) -> None:
        names = [model.name for model in self.models]
        if not names:
            raise ToccfError("No model is fitted yet; run `toccf tune` or `toccf train` first.")
        shown = [self.display(name) for name in names]
        if repeated := [name for name in shown if shown.count(name) > 1]:
            raise UsageError(f"Two models are named {repeated[0]!r}; give each its own name.")
        if self.baseline not in (None, BEST, *names):
            near = nearest(str(self.baseline), [*names, BEST])
            raise UsageError(
                f"--baseline {self.baseline!r} is not among the models scored on {self.dataset}; "
                f"fit it first, or name another, such as {near!r}."
            )

    @property
    def label(self) -> str:
        """Returns the data set's name as tables show it, marked if the data is synthetic."""
        return dataset_label(self.display(self.dataset), self.manifest)

    def display(self, name: str) -> str:
        """Returns the name that tables and figures show in place of `name`."""
        return self.names.get(name, name)

    def model(self, name: str) -> Ranked | None:
        return next((model for model in self.models if model.name == name), None)

    @cached_property
    def results(self) -> Results:
        """Returns each user's scores in the standard metrics and those that were asked for."""
        return self._results(
            with_standard(self.metrics, self.task.target_values is not None), self.ks
        )

    @cached_property
    def summary(self) -> Summary:
        """Returns the means, bootstrap intervals and paired tests of `results`."""
        kinds = {model.name: model.kind for model in self.models if model.algorithm}
        baseline = self.baseline or default_baseline(kinds)
        return self.results.summary("bootstrap", baseline=baseline, names=self.names)

    def measure(
        self, metrics: Sequence[str], groups: Sequence[str], k: int, baseline: str | None = None
    ) -> Summary:
        """Returns the means and paired tests of any metrics, but no costly intervals."""
        baseline = baseline or self.summary.baseline
        results = self._results(metrics, [k])
        return results.summary("no intervals", baseline=baseline, groups=groups, names=self.names)

    def _results(self, metrics: Sequence[str], ks: Sequence[int]) -> Results:
        lists = {model.name: model.lists for model in self.models}
        return Results.of(self.task, lists, metrics, ks)


def default_baseline(kinds: Mapping[str, str]) -> str | None:
    """Returns the simple model that any other should beat, given each model's kind by name.

    The model itself is preferred to a named variant of it.
    """
    baselines = [name for name, kind in kinds.items() if algorithm_of(kind).default_baseline]
    return min(baselines, key=lambda name: name != kinds[name], default=None)
