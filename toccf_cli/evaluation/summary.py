"""Holds the statistics of results as plain numbers, from which every table and file is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.statistics import LEVEL

BEST = "best"  # as a baseline: for each model, the strongest other one in the same column

Column = tuple[str, str, int]  # a group of users, a metric and a cut-off K


class Estimate(NamedTuple):
    """Holds one model's mean for one group of users, metric and cut-off."""

    users: int  # the number of lists that have a value
    value: float  # the mean over those lists and over the seeds
    spread: float | None  # the standard deviation over the seeds, if there are several
    low: float | None  # the 95% interval, if there is one
    high: float | None


class Difference(NamedTuple):
    """Holds a model's mean less its baseline's. A group of one user has no interval or test."""

    baseline: str
    difference: float
    low: float | None  # the 95% interval of this comparison alone
    high: float | None
    p: float | None
    p_holm: float | None  # adjusted over the tests of one column

    @property
    def verdict(self) -> int:
        """Returns 1 or -1 if the model is significantly above or below the baseline, else 0."""
        if self.p_holm is None or self.p_holm >= LEVEL:
            return 0
        return 1 if self.difference > 0 else -1


DIFFERENCE_COLUMNS = ("model", "baseline", "group", "metric", "k", *Difference._fields[1:])


@dataclass(frozen=True)
class Summary:
    """Holds each model's mean and paired test in each column. A column without users is absent."""

    models: list[str]
    # The size of each group that is not empty: its lists or, if periods are pooled, distinct users.
    users: dict[str, int]
    baseline: str | None  # a model, BEST, or None if nothing was tested
    estimates: dict[Column, dict[str, Estimate]]  # by column and model
    differences: dict[Column, dict[str, Difference]]  # the same, for the columns that were tested
    # What a reader sees in place of the name of a model, a data set, a metric or a parameter.
    names: Mapping[str, str] = field(default_factory=dict)

    @property
    def ks(self) -> list[int]:
        return sorted({k for _, _, k in self.estimates})

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for _, metric, _ in self.estimates))

    @property
    def reference(self) -> str | None:
        """Returns the one model that all others are tested against, if there is one."""
        return self.baseline if self.baseline in self.models else None

    @property
    def against_best(self) -> bool:
        """Tells whether each model is tested against the best other one.

        A model that is itself named `best` takes precedence as the baseline.
        """
        return self.baseline == BEST and self.reference is None

    def display(self, name: str) -> str:
        """Returns the name that tables and figures show in place of `name`."""
        return self.names.get(name, name)

    def label(self, metric: str, k: int | str) -> str:
        """Returns a heading such as "NDCG@5"."""
        # A stored summary can have a user's metric that is not loaded now.
        label = METRICS[metric].label if metric in METRICS else metric
        return f"{self.names.get(metric, label)}@{k}"

    def count(self, column: Column) -> int:
        """Returns the number of lists that have a value in the column, which can be 0."""
        return next((estimate.users for estimate in self.estimates.get(column, {}).values()), 0)

    def value(self, model: str, column: Column) -> float:
        return self.estimates[column][model].value

    def ranking(self, column: Column) -> list[str]:
        """Returns the models, best first."""
        sign = METRICS[column[1]].sign
        return sorted(self.models, key=lambda model: -sign * self.value(model, column))

    def rows(self, model: str) -> list[dict[str, Any]]:
        """Returns one model's estimates under the column names of metrics.csv."""
        return [
            {"group": group, "users": users, "metric": metric, "k": k}
            | {"value": value, "spread": spread, "low": low, "high": high}
            for (group, metric, k), by_model in self.estimates.items()
            for users, value, spread, low, high in [by_model[model]]
        ]

    def difference_rows(self) -> list[dict[str, Any]]:
        """Returns the paired tests, model by model, keyed by DIFFERENCE_COLUMNS."""
        return [
            dict(zip(DIFFERENCE_COLUMNS, (model, test.baseline, *column, *test[1:]), strict=True))
            for model in self.models
            for column, by_model in self.differences.items()
            if (test := by_model.get(model))
        ]


def standard_first(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Moves the rows of optional metrics last, so that asking for one moves no other row."""
    return sorted(rows, key=lambda row: not METRICS[row["metric"]].standard)
