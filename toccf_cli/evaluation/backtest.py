"""Holds a finished backtest as plain data that can be stored."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from toccf_cli.data.events import VALUE
from toccf_cli.evaluation.examples import Example
from toccf_cli.evaluation.summary import Summary

# Which history an older fit makes a user's list from: "as-fitted" ends where the fit's training
# data does, and "fresh" also has the user's events since then.
History = Literal["as-fitted", "fresh"]
PLAIN_METRICS = ("precision", VALUE)  # a report's first page compares the models in these


class Fitted(NamedTuple):
    """Records how a model was fitted for a period."""

    params: dict[str, Any]
    seeds: list[int]  # empty if its training has no randomness
    chosen: str  # what a search chose, in words; empty if there was none


class ScoredPeriod(NamedTuple):
    """Holds one period of a backtest: its dates, how each model was fitted, and the scores."""

    cut: str  # when the period starts, as an ISO date and time
    until: str  # when it ends
    models: dict[str, Fitted]
    summary: Summary


@dataclass(frozen=True)
class Backtest:
    """Holds a backtest's scores, period by period and pooled over the periods.

    Scores are pooled only if the periods have a fixed length (`horizon`), because only then does a
    model have the same parameters in every period.
    """

    label: str  # the data set's name, as tables show it
    rules: str  # the list rules, in words
    periods: list[ScoredPeriod]  # only the periods that had a target
    horizon: str | None = None  # the periods' length, such as 7d
    tuned_until: str | None = None  # parameters were chosen on the periods before this ISO time
    pooled: Summary | None = None
    # The scores of older fits (--stale), by their age in periods and the history that they used.
    older: dict[tuple[int, History], Summary] = field(default_factory=dict)
    # For a report's first page: tests against the best other model, and some of the last lists.
    against_best: Summary | None = None
    examples: dict[str, list[Example]] = field(default_factory=dict)
    core: int = 0  # --core: the k of the k-core that the whole log was cut down to

    @property
    def stale(self) -> int:
        """Returns the age of the oldest fits that were scored, in periods."""
        return max((age for age, _ in self.older), default=0)

    @property
    def summary(self) -> Summary:
        """Returns the pooled summary, or else the first period's."""
        return self.pooled or self.periods[0].summary

    def period_rows(self) -> list[dict[str, Any]]:
        """Returns the rows of backtest.csv, without the data set's name and the rules."""
        return [
            {"cut": cut, "until": until, "model": model, "split": "test"}
            | row
            | {"params": fitted.params, "seeds": max(len(fitted.seeds), 1)}
            for cut, until, models, summary in self.periods
            for model, fitted in models.items()
            for row in summary.rows(model)
        ]

    def pooled_rows(self) -> list[dict[str, Any]]:
        """Returns the rows of backtest-summary.csv, without the data set's name and the rules."""
        if self.pooled is None:
            return []
        by_age = [((0, "fresh"), self.pooled), *sorted(self.older.items())]
        return [
            {"model": model, "age": age, "history": history}
            | {key: value for key, value in row.items() if key != "spread"}
            for model in self.pooled.models
            for (age, history), summary in by_age
            for row in summary.rows(model)
        ]

    def difference_rows(self) -> list[dict[str, Any]]:
        """Returns the paired tests of the pooled scores, or else of each period's scores."""
        if self.pooled:
            return self.pooled.difference_rows()
        return [
            {"cut": period.cut} | row
            for period in self.periods
            for row in period.summary.difference_rows()
        ]
