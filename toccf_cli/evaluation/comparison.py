"""Models measured on one task, and how each differs from a baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from toccf_cli.data.manifest import Manifest, dataset_label
from toccf_cli.data.tasks import Task
from toccf_cli.errors import ToccfError, UsageError, nearest
from toccf_cli.evaluation.groups import user_groups
from toccf_cli.evaluation.measures import Measured
from toccf_cli.evaluation.metric_names import (
    OF_ALL_LISTS,
    STANDARD_METRICS,
    direction,
    optional_among,
)
from toccf_cli.evaluation.statistics import LEVEL, holm, paired_test


class Difference(NamedTuple):
    """A model's mean less the baseline's. A group of one user has no interval and no test."""

    difference: float
    low: float | None  # the 95% interval of this comparison alone
    high: float | None
    p: float | None
    p_holm: float | None  # adjusted over the models, within one group, metric and K

    @property
    def verdict(self) -> int:
        """1 or -1 if significantly above or below the baseline, else 0."""
        if self.p_holm is None or self.p_holm >= LEVEL:
            return 0
        return 1 if self.difference > 0 else -1


@dataclass(frozen=True, eq=False)
class Comparison:
    dataset: str
    manifest: Manifest
    split: Literal["test", "valid"]
    task: Task
    ks: tuple[int, ...]
    models: list[Measured]
    baseline: str | None = None  # by default, the `yardstick`
    _differences: dict[tuple[str, str, str, int], dict[str, Difference]] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        names = [model.name for model in self.models]
        if not names:
            raise ToccfError("No model is fitted yet; run `toccf tune` or `toccf train` first.")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"Two models are named {repeated[0]!r}; give each its own name.")
        if self.baseline is not None and self.baseline not in names:
            raise UsageError(
                f"--baseline {self.baseline!r} is not among the models scored on {self.dataset}; "
                f"fit it first, or name another, such as {nearest(self.baseline, names)!r}."
            )

    @property
    def label(self) -> str:
        return dataset_label(self.dataset, self.manifest)

    @cached_property
    def users(self) -> dict[str, int]:
        """The size of each group that has any."""
        return {group: len(rows) for group, rows in user_groups(self.task).items()}

    def judged(self, group: str, metric: str) -> int:
        """How many users of the group have a value of the metric."""
        return len(self.models[0].members(group, metric)) if group in self.users else 0

    @property
    def yardstick(self) -> Measured | None:
        """The simple model that any other should beat; itself rather than a named variant."""
        found = [m for m in self.models if m.ranked.algorithm and m.ranked.algorithm.yardstick]
        return min(found, key=lambda model: model.name != model.ranked.kind, default=None)

    @property
    def reference(self) -> Measured | None:
        """The model that the others are tested against."""
        return next((m for m in self.models if m.name == self.baseline), self.yardstick)

    def ranking(self, group: str, metric: str, k: int) -> list[Measured]:
        """The models, best first."""
        sign = direction(metric) or 1
        return sorted(self.models, key=lambda model: -sign * model.mean(group, metric, k))

    def differences(
        self, group: str, metric: str, k: int, against: Measured | None = None
    ) -> dict[str, Difference]:
        """By the name of each other model; empty without a baseline or values per user."""
        baseline = against or self.reference
        if baseline is None or metric in OF_ALL_LISTS or not self.judged(group, metric):
            return {}
        key = (baseline.name, group, metric, k)
        if key not in self._differences:
            base = baseline.values(group, metric, k)
            tests = {
                model.name: paired_test(model.values(group, metric, k), base)
                for model in self.models
                if model is not baseline
            }
            p_values = {name: test.p for name, test in tests.items() if test.p is not None}
            adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
            self._differences[key] = {
                name: Difference(*test, adjusted.get(name)) for name, test in tests.items()
            }
        return self._differences[key]


DIFFERENCE_COLUMNS = ("model", "baseline", "group", "metric", "k", *Difference._fields)


def difference_rows(comparison: Comparison, asked: Iterable[str] = ()) -> list[dict[str, Any]]:
    """The paired tests of what `Measured.rows` gives, keyed by DIFFERENCE_COLUMNS."""
    baseline = comparison.reference
    if baseline is None:
        return []
    rows = [
        (model.name, baseline.name, group, metric, k, *found[model.name])
        for metrics in (STANDARD_METRICS, optional_among(asked))
        for model in comparison.models
        for group in comparison.users
        for metric in metrics
        for k in comparison.ks
        if model.name in (found := comparison.differences(group, metric, k))
    ]
    return [dict(zip(DIFFERENCE_COLUMNS, row, strict=True)) for row in rows]
