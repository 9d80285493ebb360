"""Shows how a backtest's models lose accuracy as their fits grow older."""

from dataclasses import dataclass
from statistics import fmean

from toccf_cli.evaluation.backtest import Backtest, History
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.summary import Column
from toccf_cli.report.charts import Lines, Series, thinned_ticks
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.wording import time_span

MOST_MODELS = 4  # in the notes and the figure, where each has two lines
# An older fit lists from a user's history as it was at the fit ("as-fitted"), or with the user's
# events since then too ("fresh").
HISTORIES: tuple[History, ...] = ("as-fitted", "fresh")


@dataclass(frozen=True)
class Ageing:
    """Shows how much each model of a backtest loses as its fit grows older."""

    backtest: Backtest
    column: Column  # the group of users, the metric and the cut-off K that are shown

    def table(self) -> TextTable:
        """Returns each model's score at each age, with a row for each of HISTORIES."""
        summary, (group, metric, _), rows = self.backtest.summary, self.column, []
        for model in summary.models:
            as_fitted, fresh = (
                [Cell(METRICS[metric].format(value)) for value in self._by_age(model, history)]
                for history in HISTORIES
            )
            rows.append(Row([Cell(summary.display(model)), *as_fitted]))
            rows.append(Row([Cell("fresh histories"), *fresh], minor=True))
        title = f"The cost of waiting: {self._label} by the fit's age, for {group} users"
        notes = [self.cost(model) for model in self._leaders]
        return TextTable(["model", *self._ages], [Block(title, rows)], notes)

    def loss(self, model: str, every: int, history: History = "as-fitted") -> float:
        """Returns the share of its score that a model loses if refitted every `every` periods.

        If you refit every 4 weeks, the fit is 0, 1, 2 or 3 weeks old, each a quarter of the time.
        """
        by_age = self._by_age(model, history)
        return 1 - fmean(by_age[:every]) / by_age[0] if by_age[0] else 0.0

    def cost(self, model: str | None = None) -> str:
        """Says what a model, by default the leader, loses by being refitted less often."""
        summary, every = self.backtest.summary, max(2, self.backtest.stale)
        model = model or self._leaders[0]
        name, newest_score = summary.display(model), summary.value(model, self.column)
        if not newest_score:
            return f"{name} finds nothing even when it is new, so it has nothing to lose."
        changes = (round(-100 * self.loss(model, every, history)) for history in HISTORIES)
        as_fitted, fresh = (
            f"gains {change}%" if change > 0 else f"loses {-change}%" for change in changes
        )
        return (
            f"For {name}, refitting every {self._span(every)} {as_fitted} of its {self._label}, or "
            f"{fresh.removeprefix(as_fitted[:6])} with fresh histories."
        )

    def curve(self) -> Lines:
        """Returns a chart of the best models' scores against the age of the fit."""
        series = []
        for model in self._leaders:
            as_fitted, fresh = (self._by_age(model, history) for history in HISTORIES)
            name = self.backtest.summary.display(model)
            series.append(Series(name, as_fitted))
            series += [Series(f"{name}, fresh", fresh, variant_of=name)] * (fresh != as_fitted)
        return Lines(
            title=f"{self.backtest.label}: the cost of waiting",
            x_label="Age of the fit",
            y_label=self._label,
            x=range(len(self._ages)),
            ticks=thinned_ticks(self._ages),
            series=series,
        )

    @property
    def _label(self) -> str:
        return self.backtest.summary.label(*self.column[1:])

    @property
    def _leaders(self) -> list[str]:
        return self.backtest.summary.ranking(self.column)[:MOST_MODELS]

    @property
    def _ages(self) -> list[str]:
        return ["new", *map(self._span, range(1, self.backtest.stale + 1))]

    def _by_age(self, model: str, history: History) -> list[float]:
        """Returns the model's score when its fit is 0, 1, 2 and more periods old."""
        backtest = self.backtest
        older = [backtest.older[age, history] for age in range(1, backtest.stale + 1)]
        return [summary.value(model, self.column) for summary in (backtest.summary, *older)]

    def _span(self, periods: int) -> str:
        return time_span(str(self.backtest.horizon), periods)
