"""Models measured on one task, and how each differs from a baseline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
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
from toccf_cli.evaluation.statistics import LEVEL, PairedTest, holm, paired_test

BEST = "best"  # as a baseline: for each model, the strongest other one in the same column

Pair = tuple[str, str]  # the names of a model and of what it is tested against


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

    def reversed(self) -> "Difference":
        """The baseline's mean less the model's."""
        low, high = (None if bound is None else 0.0 - bound for bound in (self.high, self.low))
        return self._replace(difference=0.0 - self.difference, low=low, high=high)


def corrected(tests: Mapping[Pair, PairedTest]) -> dict[Pair, Difference]:
    """One family of tests, with Holm's correction."""
    p_values = {pair: test.p for pair, test in tests.items() if test.p is not None}
    adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    return {pair: Difference(*test, adjusted.get(pair)) for pair, test in tests.items()}


def against_best_other(
    worst_first: Sequence[str], family: Mapping[Pair, Difference]
) -> dict[Pair, Difference]:
    """The best is picked by the scores under test, so `family` must cover every pair."""
    *others, best = worst_first
    found = {(name, best): family[name, best] for name in others}
    return found | {(best, others[-1]): family[others[-1], best].reversed()}


@dataclass(frozen=True, eq=False)
class Comparison:
    dataset: str
    manifest: Manifest
    split: Literal["test", "valid"]
    task: Task
    ks: tuple[int, ...]
    models: list[Measured]
    baseline: str | None = None  # a model or BEST; by default, the `yardstick`
    # What a reader sees in place of the name of a model, a data set, a metric or a parameter.
    display_names: Mapping[str, str] = field(default_factory=dict)
    rules: str = ""  # those that every list keeps to
    _differences: dict[tuple[str | None, str, str, int], dict[str, Difference]] = field(
        default_factory=dict, init=False, repr=False
    )
    _rankings: dict[tuple[str, str, int], list[Measured]] = field(
        default_factory=dict, init=False, repr=False
    )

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
        return dataset_label(self.display(self.dataset), self.manifest)

    def display(self, name: str) -> str:
        return self.display_names.get(name, name)

    def named(self, name: str | None) -> Measured | None:
        return next((model for model in self.models if model.name == name), None)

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
        found = [
            m for m in self.models if m.ranked.algorithm and m.ranked.algorithm.default_baseline
        ]
        return min(found, key=lambda model: model.name != model.ranked.kind, default=None)

    @property
    def against_best(self) -> bool:
        """A model that is itself named `best` keeps its name."""
        return self.baseline == BEST and self.named(BEST) is None

    @property
    def reference(self) -> Measured | None:
        """The one model that all others are tested against, if there is one."""
        return None if self.against_best else self.named(self.baseline) or self.yardstick

    def rival(self, model: Measured, group: str, metric: str, k: int) -> Measured | None:
        """What `differences` tests the model against."""
        if not self.against_best:
            return self.reference
        return next((other for other in self.ranking(group, metric, k) if other is not model), None)

    def ranking(self, group: str, metric: str, k: int) -> list[Measured]:
        """The models, best first."""
        sign = direction(metric) or 1
        key = group, metric, k
        if key not in self._rankings:
            self._rankings[key] = sorted(self.models, key=lambda model: -sign * model.mean(*key))
        return self._rankings[key]

    def differences(
        self, group: str, metric: str, k: int, against: Measured | None = None
    ) -> dict[str, Difference]:
        """By the name of each other model; empty without a baseline or values per user."""
        baseline = against or self.reference
        if metric in OF_ALL_LISTS or not self.judged(group, metric):
            return {}
        key = (baseline.name if baseline else None, group, metric, k)
        if key in self._differences:
            return self._differences[key]
        found = {}
        if baseline is not None:
            pairs = [(model, baseline) for model in self.models if model is not baseline]
            found = _tested(pairs, group, metric, k)
        elif self.against_best and len(self.models) > 1:
            worst_first = [model.name for model in self.ranking(group, metric, k)[::-1]]
            found = against_best_other(worst_first, self._all_pairs(group, metric, k))
        self._differences[key] = {name: test for (name, _), test in found.items()}
        return self._differences[key]

    def lead(self, name: str, rival: str, group: str, metric: str, k: int) -> Difference:
        """One model's mean less another's, corrected as the marks of a table are."""
        if self.against_best:
            family = self._all_pairs(group, metric, k)
            return family.get((name, rival)) or family[rival, name].reversed()
        if self.reference is self.named(name):
            return self.differences(group, metric, k)[rival].reversed()
        return self.differences(group, metric, k, self.named(rival))[name]

    def _all_pairs(self, group: str, metric: str, k: int) -> dict[Pair, Difference]:
        """In each pair the worse model comes first."""
        return _tested(combinations(self.ranking(group, metric, k)[::-1], 2), group, metric, k)


def _tested(
    pairs: Iterable[tuple[Measured, Measured]], group: str, metric: str, k: int
) -> dict[Pair, Difference]:
    tests = {
        (model.name, base.name): paired_test(*(m.values(group, metric, k) for m in (model, base)))
        for model, base in pairs
    }
    return corrected(tests)


DIFFERENCE_COLUMNS = ("model", "baseline", "group", "metric", "k", *Difference._fields)


def difference_rows(comparison: Comparison, asked: Iterable[str] = ()) -> list[dict[str, Any]]:
    """The paired tests of what `Measured.rows` gives, keyed by DIFFERENCE_COLUMNS."""
    rows = [
        (model.name, rival.name, group, metric, k, *found[model.name])
        for metrics in (STANDARD_METRICS, optional_among(asked))
        for model in comparison.models
        for group in comparison.users
        for metric in metrics
        for k in comparison.ks
        if model.name in (found := comparison.differences(group, metric, k))
        and (rival := comparison.rival(model, group, metric, k))
    ]
    return [dict(zip(DIFFERENCE_COLUMNS, row, strict=True)) for row in rows]
