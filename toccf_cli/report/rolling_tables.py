"""A backtest under a horizon: which model to use, and how often to refit it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from toccf_cli.data.interactions import DAY
from toccf_cli.data.periods import Horizon
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.comparison import Difference
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS, expand_groups
from toccf_cli.evaluation.metric_names import METRICS, REPEAT_METRICS
from toccf_cli.evaluation.pooling import Rolling
from toccf_cli.report.charts import Lines, Series
from toccf_cli.report.published import PAPER_METRICS
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable, legend
from toccf_cli.report.wording import (
    counted,
    interval_text,
    leading_values,
    listing,
    metric_label,
    metric_value,
    significance,
)

MOST_TICKS = 9
FEWEST_TRUSTED_PERIODS = 8
MOST_AGEING_MODELS = 4  # in the figure, where each has two lines


@dataclass(frozen=True)
class RollingView:
    """What to show of a backtest. Whatever it did not measure is left out."""

    result: Rolling
    label: str
    groups: Sequence[str] = ("all",)
    metrics: Sequence[str] = ()
    ks: Sequence[int] = ()
    display_names: Mapping[str, str] = field(default_factory=dict)
    rules: str = ""  # those that every list keeps to

    @cached_property
    def _cells(self) -> dict[tuple[Any, ...], dict[str, Any]]:
        keys = ("model", "age", "history", "group", "metric", "k")
        return {tuple(row[key] for key in keys): row for row in self.result.summary}

    @cached_property
    def _tests(self) -> dict[tuple[Any, ...], tuple[str, Difference]]:
        return {
            (row["model"], row["group"], row["metric"], row["k"]): (
                row["baseline"],
                Difference(*(row[name] for name in Difference._fields)),
            )
            for row in self.result.differences
        }

    @cached_property
    def _ks(self) -> list[int]:
        measured = {row["k"] for row in self.result.summary}
        return sorted(measured.intersection(self.ks)) or [min(measured)]

    @cached_property
    def _metrics(self) -> list[str]:
        measured = {row["metric"] for row in self.result.summary}
        return [metric for metric in self.metrics if metric in measured] or [*PAPER_METRICS]

    @cached_property
    def _groups(self) -> list[str]:
        named = expand_groups(self.groups)
        if not (found := [group for group in named if group in self.result.users]):
            raise UsageError(f"There are no users in {listing(named)}; choose another --group.")
        return found

    @cached_property
    def _lead(self) -> tuple[str, int]:
        """The metric that the sentences and figures are about."""
        usable = [metric for metric in self._metrics if metric in METRICS]
        return "ndcg" if "ndcg" in usable or not usable else usable[0], self._ks[0]

    def _name(self, model: str) -> str:
        return self.display_names.get(model, model)

    def _label(self, metric: str, k: int) -> str:
        return metric_label(metric, k, self.display_names)

    def _value(self, model: str, age: int = 0, history: str = "fresh") -> float:
        key = (model, age, history if age else "fresh", self._groups[0], *self._lead)
        return float(self._cells[key]["value"])

    @cached_property
    def _ranking(self) -> list[str]:
        return sorted(self.result.models, key=lambda model: -self._value(model))

    def _curves(self, group: str) -> dict[str, list[float | None]]:
        key = "{} {}@{}".format(group, *self._lead)
        return {model: curves[key] for model, curves in self.result.by_period.items()}

    def _wins(self, group: str) -> Counter[str]:
        """A period in which the best are level is won by none."""
        curves, wins = self._curves(group), Counter[str]()
        for values in zip(*curves.values(), strict=True):
            best = max(value or 0 for value in values)
            if values.count(best) == 1:
                wins[list(curves)[values.index(best)]] += 1
        return wins

    def tables(self, format: str) -> list[TextTable]:
        found = [self.pooled_table(format), self.repeats_table(), self.ageing_table()]
        return [table for table in found if table]

    def pooled_table(self, format: str) -> TextTable:
        columns = [(metric, k) for metric in self._metrics for k in self._ks]
        blocks = []
        for group in self._groups:
            wins, rows = self._wins(group), self._rows(group, columns)
            for model, row in zip(self.result.models, rows, strict=True):
                lead = self._cells[model, 0, "fresh", group, *self._lead]
                interval = interval_text(self._lead[0], lead["low"], lead["high"])
                row += [Cell(interval), Cell(str(wins[model]))]
            blocks.append(Block(self._title(group), list(map(Row, rows))))
        header = ["model", *(self._label(*column) for column in columns)]
        header += [f"{self._label(*self._lead)} 95% CI", "periods won"]
        return TextTable(header, blocks, [self._legend(format), self.finding(), *self._notes()])

    def repeats_table(self) -> TextTable | None:
        if not any(row["metric"] == REPEAT_METRICS[0] for row in self.result.summary):
            return None
        columns = [(metric, self._ks[0]) for metric in REPEAT_METRICS]
        title = "Repeats and new items, for {} users"
        blocks = [
            Block(title.format(g), list(map(Row, self._rows(g, columns)))) for g in self._groups
        ]
        note = (
            "The share of the listed items that the user had had before, and the recall of the "
            "targets that they had and had not."
        )
        return TextTable(["model", *(self._label(*column) for column in columns)], blocks, [note])

    def ageing_table(self) -> TextTable | None:
        if not self.result.stale:
            return None
        ages, metric = range(self.result.stale + 1), self._lead[0]
        rows = [
            Row(
                [
                    Cell(label),
                    *(Cell(metric_value(metric, self._value(model, a, history))) for a in ages),
                ],
                minor=history == "fresh",
            )
            for model in self.result.models
            for label, history in ((self._name(model), "as-fitted"), ("fresh histories", "fresh"))
        ]
        label, group = self._label(*self._lead), self._groups[0]
        title = f"The cost of waiting: {label} by the fit's age, for {group} users"
        header = ["model", "new", *(_span(self.result.horizon, age) for age in ages[1:])]
        notes = [self.waiting_cost(model) for model in self._ranking[:MOST_AGEING_MODELS]]
        return TextTable(header, [Block(title, rows)], notes)

    def _rows(self, group: str, columns: Sequence[tuple[str, int]]) -> list[list[Cell]]:
        rows = {model: [Cell(self._name(model))] for model in self.result.models}
        for metric, k in columns:
            cells = {
                model: self._cells.get((model, 0, "fresh", group, metric, k)) for model in rows
            }
            texts = {m: metric_value(metric, cell["value"]) for m, cell in cells.items() if cell}
            best, _ = leading_values(metric, texts.values())
            for model, row in rows.items():
                text, test = texts.get(model, "-"), self._tests.get((model, group, metric, k))
                row.append(Cell(text, text == best, test[1].verdict if test else 0))
        return list(rows.values())

    def _title(self, group: str) -> str:
        periods, users = self.result.periods, counted(self.result.users[group], "user")
        pairs = self._cells[self._ranking[0], 0, "fresh", group, *self._lead]["users"]
        return (
            f"{self.label}: {counted(len(periods), 'period')} of {self.result.horizon} from "
            f"{periods[0]['cut'][:10]}, {counted(pairs, 'list')} for {users}"
            + f" ({group})"
            * (group != "all")
        )

    def _legend(self, format: str) -> str:
        if self.result.baseline:
            return legend(format, self._name(self.result.baseline))
        return legend(format, "the best other model" if self._tests else None, family="all pairs")

    def finding(self) -> str:
        (first, *others), group = self._ranking, self._groups[0]

        def scored(model: str) -> str:
            return f"{self._name(model)} ({metric_value(self._lead[0], self._value(model))})"

        label, count = self._label(*self._lead), len(self.result.periods)
        if not others:
            return f"{scored(first)} is the only model, so its {label} has nothing to beat."
        opening = (
            f"Refitted for every period, {scored(first)} has the highest {label}, and wins "
            f"{self._wins(group)[first]} of {counted(count, 'period')}."
        )
        tested = others[0] if first == self.result.baseline else first
        rival, test = self._tests[tested, group, *self._lead]
        lead = f"Its lead over {scored(rival if tested == first else tested)}"
        return f"{opening} {lead} is {significance(test)}."

    def waiting_cost(self, model: str | None = None) -> str:
        """By default the leader's. Refitting every N periods meets the ages 0 to N - 1 alike."""
        model, every = model or self._ranking[0], max(2, self.result.stale)
        if not self._value(model):
            return (
                f"{self._name(model)} finds nothing even when it is new, so it has nothing to lose."
            )
        changes = [
            round(
                100
                * (
                    fmean(self._value(model, age, history) for age in range(every))
                    / self._value(model)
                    - 1
                )
            )
            for history in ("as-fitted", "fresh")
        ]
        plain, fresh = (
            f"gains {change}%" if change > 0 else f"loses {-change}%" for change in changes
        )
        fresh = fresh.removeprefix(plain[:6])
        return (
            f"For {self._name(model)}, refitting every {_span(self.result.horizon, every)} {plain} "
            f"of its {self._label(*self._lead)}, or {fresh} with fresh histories."
        )

    def _notes(self) -> list[str]:
        result = self.result
        chosen = [
            f"{self._name(m)} ({fit['chosen']})"
            for m, fit in result.models.items()
            if fit["chosen"]
        ]
        small = [
            g
            for g in dict.fromkeys([*self._groups, "warm"])
            if 0 < result.users.get(g, 0) < FEWEST_TRUSTED_USERS
        ]
        single = [
            self._name(model) for model, fit in result.models.items() if len(fit["seeds"]) == 1
        ]
        notes = [
            *[f"Every list keeps to the rules: {self.rules}."] * bool(self.rules),
            "Values are means over all pairs of user and period. Intervals and tests allow for "
            "users who recur and for periods that differ.",
        ]
        if chosen:
            notes.append(
                f"Chosen on the periods before {result.tuned_until[:10]}: {listing(chosen)}."
            )
        if len(result.periods) < FEWEST_TRUSTED_PERIODS:
            notes.append(
                f"Under {FEWEST_TRUSTED_PERIODS} periods tell little of how periods differ, so the "
                "intervals may be too narrow; raise --folds."
            )
        if small:
            notes.append(
                f"Too few users to trust (under {FEWEST_TRUSTED_USERS}) in: {listing(small)}."
            )
        if single:
            notes.append(
                f"One training seed for {listing(single)}, so training noise is not covered."
            )
        return notes

    def curve(self) -> Lines:
        cuts = [period["cut"] for period in self.result.periods]
        width = 10 if len({cut[:10] for cut in cuts}) == len(cuts) else 16
        step = -(-len(cuts) // MOST_TICKS)
        return Lines(
            title=f"{self.label}: refitted for every period of {self.result.horizon}",
            x_label="Start of the period",
            y_label=self._label(*self._lead),
            x=range(len(cuts)),
            ticks=[cut[:width].replace("T", " ") * (n % step == 0) for n, cut in enumerate(cuts)],
            series=[Series(self._name(m), own) for m, own in self._curves(self._groups[0]).items()],
        )

    def ageing_curve(self) -> Lines | None:
        if not self.result.stale:
            return None
        ages, series = range(self.result.stale + 1), []
        for model in self._ranking[:MOST_AGEING_MODELS]:
            plain, fresh = (
                [self._value(model, age, kind) for age in ages] for kind in ("as-fitted", "fresh")
            )
            name = self._name(model)
            series.append(Series(name, plain))
            series += [Series(f"{name}, fresh", fresh, variant_of=name)] * (fresh != plain)
        step = -(-len(ages) // MOST_TICKS)
        return Lines(
            title=f"{self.label}: the cost of waiting",
            x_label="Age of the fit",
            y_label=self._label(*self._lead),
            x=ages,
            ticks=[
                "new",
                *(_span(self.result.horizon, age) * (age % step == 0) for age in ages[1:]),
            ],
            series=series,
        )


def _span(horizon: str, periods: int) -> str:
    """That many periods in words, such as "4 weeks"."""
    length = Horizon.parse(horizon).length
    for unit, size in (("week", 7 * DAY), ("day", DAY), ("hour", DAY // 24)):
        if length and length % size == 0:
            return counted(periods * length // size, unit)
    return counted(periods, "period")
