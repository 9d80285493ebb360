"""Builds a backtest's tables and figures, pooled over its periods or with a column for each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from toccf_cli.evaluation.backtest import Backtest
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS
from toccf_cli.evaluation.metrics import CATALOG_METRICS, METRICS, REPEAT_METRICS
from toccf_cli.evaluation.summary import Column, Summary
from toccf_cli.report.ageing import Ageing
from toccf_cli.report.charts import Lines, Series, thinned_ticks
from toccf_cli.report.findings import best_in, seed_notes, small_group_notes, with_score
from toccf_cli.report.split_notes import core_note
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.tables import (
    Selection,
    interval_cells,
    lead_metric,
    marks_note,
    metric_cells,
    metric_notes,
    metric_table,
    model_rows,
    selection,
)
from toccf_cli.report.wording import counted, leading_values, listing, significance

FEWEST_TRUSTED_PERIODS = 8  # with fewer, a note warns that intervals may be too narrow


@dataclass(frozen=True)
class BacktestTables:
    """Builds a backtest's tables, leaving out any requested group, metric or K that it lacks."""

    backtest: Backtest
    groups: Sequence[str] = ()
    metrics: Sequence[str] = ()
    ks: Sequence[int] = ()

    @cached_property
    def _periods(self) -> list[Summary]:
        return [period.summary for period in self.backtest.periods]

    @cached_property
    def _shown(self) -> Selection:
        """Returns the groups, metrics and cut-offs that the tables show."""
        measured = {metric for period in self._periods for metric in period.metrics}
        metrics = [metric for metric in self.metrics if metric in measured]
        groups, metrics, ks = selection(self._periods, self.groups, metrics, self.ks)
        groups = [g for g in groups if any(g in period.users for period in self._periods)]
        return Selection(groups, metrics, ks)

    @cached_property
    def _lead(self) -> Column:
        """Returns the group, metric and K that the findings and the figures are about."""
        (group, *_), metrics, (k, *_) = self._shown
        if not self.backtest.pooled and metrics[0] in self.metrics:
            return group, metrics[0], k  # the table of periods has room for one metric only
        return group, lead_metric(self.backtest.summary, metrics, group), k

    def all(self, format: str) -> list[TextTable]:
        """Returns the main table, and then each smaller one that the backtest has scores for."""
        ageing = self.ageing()
        return [
            *filter(
                None,
                [
                    self.main(format),
                    self.repeats(),
                    self.unseen(),
                    ageing.table() if ageing else None,
                ],
            )
        ]

    def main(self, format: str) -> TextTable:
        """Returns the table of pooled scores, or else a table with a column for each period."""
        pooled = self.backtest.pooled
        return self._pooled_table(pooled, format) if pooled else self._period_table(format)

    def finding(self) -> str:
        """Says which model leads, and whether its lead is significant."""
        pooled = self.backtest.pooled
        return self._pooled_finding(pooled) if pooled else self._period_finding(self._lead)

    def _curves(self, column: Column) -> dict[str, list[float | None]]:
        """Returns each model's value in each period, or None where it has none."""
        estimates = [period.estimates.get(column, {}) for period in self._periods]
        return {
            model: [by_model[model].value if model in by_model else None for by_model in estimates]
            for model in dict.fromkeys(m for period in self._periods for m in period.models)
        }

    def _wins(self, column: Column) -> Counter[str]:
        """Counts the periods that each model won. A tie for first place has no winner."""
        curves, wins = self._curves(column), Counter[str]()
        for values in zip(*curves.values(), strict=True):
            scored = [value for value in values if value is not None]
            best = max(scored, key=lambda value: METRICS[column[1]].sign * value, default=None)
            if best is not None and values.count(best) == 1:
                wins[list(curves)[values.index(best)]] += 1
        return wins

    def _pooled_table(self, pooled: Summary, format: str) -> TextTable:
        backtest, shown, lead = self.backtest, self._shown, self._lead[1:]
        metrics = [(metric, k) for metric in shown.metrics for k in shown.ks]
        blocks = []
        for group in shown.groups:
            wins = self._wins((group, *lead))
            columns = [metric_cells(pooled, (group, *metric)) for metric in metrics]
            columns.append(interval_cells(pooled, (group, *lead)))
            columns.append({model: Cell(str(wins[model])) for model in pooled.models})
            title = (
                f"{backtest.label}: {counted(len(self._periods), 'period')} of {backtest.horizon} "
                f"from {backtest.periods[0].cut[:10]}, "
                f"{counted(pooled.count((group, 'ndcg', lead[1])), 'list')} for "
                f"{counted(pooled.users[group], 'user')}" + f" ({group})" * (group != "all")
            )
            blocks.append(Block(title, model_rows(pooled, columns)))
        header = ["model", *(pooled.label(*metric) for metric in metrics)]
        header += [f"{pooled.label(*lead)} 95% CI", "periods won"]
        notes = [
            marks_note([pooled], format),
            self._pooled_finding(pooled),
            "Values are means over all pairs of user and period. Intervals and tests allow for "
            "users who recur and for periods that differ.",
        ]
        fits = backtest.periods[0].models
        if chosen := [
            f"{pooled.display(m)} ({fit.chosen})" for m, fit in fits.items() if fit.chosen
        ]:
            until = str(backtest.tuned_until)[:10]
            notes.append(f"Chosen on the periods before {until}: {listing(chosen)}.")
        if len(self._periods) < FEWEST_TRUSTED_PERIODS:
            notes.append(
                f"Under {FEWEST_TRUSTED_PERIODS} periods tell little of how periods differ, so the "
                "intervals may be too narrow; raise --folds."
            )
        notes += small_group_notes(pooled, shown.groups)
        return TextTable(header, blocks, [*notes, *self._shared_notes(shown.metrics)])

    def _pooled_finding(self, pooled: Summary) -> str:
        column = self._lead
        (first, *others), label = pooled.ranking(column), pooled.label(*column[1:])
        leader = with_score(pooled, first, column)
        if not others:
            return f"{leader} is the only model, so its {label} has nothing to beat."
        tested = others[0] if first == pooled.reference else first
        test = pooled.differences[column][tested]
        rival = with_score(pooled, test.baseline if tested == first else tested, column)
        users = min(pooled.users[column[0]], pooled.count(column))
        return (
            f"Refitted for every period, {leader} has {best_in(pooled, column)}, and wins "
            f"{self._wins(column)[first]} of {counted(len(self._periods), 'period')}. "
            f"Its lead over {rival} is {significance(test, users)}."
        )

    def _period_table(self, format: str) -> TextTable:
        metric, dates, end = self._lead[1], self._dates, self.backtest.periods[-1].until[:10]
        columns = [(group, metric, k) for group in self._shown.groups for k in self._shown.ks]
        notes = [
            f"Each period runs from its date to the next; the last ends on {end}.",
            marks_note(self._periods, format),
            *dict.fromkeys(map(self._period_finding, columns)),
        ]
        sizes = [period.count(self._lead) for period in self._periods]
        if small := [
            d for d, size in zip(dates, sizes, strict=True) if size < FEWEST_TRUSTED_USERS
        ]:
            notes.append(
                f"Too few to trust (under {FEWEST_TRUSTED_USERS} users): {listing(small)}."
            )
        blocks = [self._period_block(column) for column in columns]
        return TextTable(["model", *dates, "mean"], blocks, [*notes, *self._shared_notes([metric])])

    def _period_block(self, column: Column) -> Block:
        group, metric, summary = column[0], METRICS[column[1]], self.backtest.summary
        texts = {model: metric.format(mean) for model, mean in self._means(column).items()}
        best, _ = leading_values(metric, texts.values())
        columns = [metric_cells(period, column) for period in self._periods]
        columns.append({model: Cell(text, text == best) for model, text in texts.items()})
        rows = model_rows(summary, columns, [*self._curves(column)])
        samples = {"all": "users", "warm": "warm users"} if group == "all" else {group: "users"}
        for sample, label in samples.items():
            counts = [Cell(f"{period.users.get(sample, 0):,}") for period in self._periods]
            rows.append(Row([Cell(label), *counts, Cell("")], minor=True))
        return Block(f"{self.backtest.label}: {self._label(column)} by test period", rows)

    def _means(self, column: Column) -> dict[str, float]:
        """Returns each model's mean over the periods.

        Only a model with a value in every period has a mean, as periods differ in difficulty.
        """
        return {
            model: fmean(value or 0 for value in values)
            for model, values in self._curves(column).items()
            if None not in values
        }

    def _period_finding(self, column: Column) -> str:
        """Says whether the model with the best mean is ahead of its rival in every period.

        The rival is the baseline or, if that is the leader, the runner-up. Without a baseline it
        is each period's best other model, so that the sentence agrees with the table's arrows.
        """
        means, metric, summary = self._means(column), METRICS[column[1]], self.backtest.summary
        count = len(self._periods)
        if len(means) < 2 or count < 2 or not (metric.per_user and metric.direction):
            return "It takes two models, two periods and a per-user metric to tell if a win holds."
        leader, second, *_ = sorted(means, key=lambda model: -metric.sign * means[model])
        opening = f"{summary.display(leader)} has the best mean {self._label(column)}"
        tested, sign = (second, -1) if leader == summary.reference else (leader, 1)
        leads = [t for p in self._periods if (t := p.differences.get(column, {}).get(tested))]
        if len(leads) < count:
            return f"{opening}."
        rivals = {second} if tested == second else {lead.baseline for lead in leads}
        rival = summary.display(*rivals) if len(rivals) == 1 else "the best other model"
        sign *= metric.sign
        ahead = sum(sign * lead.difference > 0 for lead in leads)
        above, below = (
            sum(sign * lead.verdict == verdict for lead in leads) for verdict in (1, -1)
        )
        if min(period.count(column) for period in self._periods) < FEWEST_TRUSTED_USERS:
            return (
                f"{opening} and leads {rival} in {ahead} of {count} periods, which have too few "
                "users to trust a test in each."
            )
        if above == count:
            return f"{opening}, and its win holds: it beats {rival} significantly in every period."
        if ahead == count:
            how_often = f"significant in only {above}" if above else "never significant"
            return (
                f"{opening} and leads {rival} in all {ahead} periods, but the lead is {how_often}."
            )
        return (
            f"{opening}, but its win does not hold throughout: it leads {rival} in {ahead} of "
            f"{count} periods ({above or 'none'} significantly)"
            + (f" and is significantly behind in {below}." if below else ".")
        )

    def _label(self, column: Column) -> str:
        group, metric, k = column
        return self.backtest.summary.label(metric, k) + f" ({group})" * (group != "all")

    def _shared_notes(self, metrics: Sequence[str]) -> list[str]:
        """Returns the notes that go under both the pooled table and the table of periods."""
        rules, display = self.backtest.rules, self.backtest.summary.display
        fits = self.backtest.periods[0].models
        empty = [name for name in self.metrics if all(name not in p.metrics for p in self._periods)]
        return [
            *([f"No list has a value for {listing(empty)}."] if empty else []),
            *[f"Every list keeps to the rules: {rules}."] * bool(rules),
            *filter(None, [core_note(self.backtest.core)]),
            *metric_notes(metrics),
            *seed_notes({display(model): len(fit.seeds) for model, fit in fits.items()}),
        ]

    @cached_property
    def _dates(self) -> list[str]:
        """Returns each period's start date, with the time only if two share a date."""
        cuts = [period.cut for period in self.backtest.periods]
        width = 10 if len({cut[:10] for cut in cuts}) == len(cuts) else 16
        return [cut[:width].replace("T", " ") for cut in cuts]

    def curve(self) -> Lines:
        """Returns a chart of each model's score in each period."""
        backtest = self.backtest
        how = "each period tuned on its own past"
        if backtest.horizon:
            how = f"refitted for every period of {backtest.horizon}"
        return Lines(
            title=f"{backtest.label}: {how}",
            x_label="Start of the period",
            y_label=self._label(self._lead),
            x=range(len(self._dates)),
            ticks=thinned_ticks(self._dates),
            series=[
                Series(backtest.summary.display(model), values)
                for model, values in self._curves(self._lead).items()
                if any(value is not None for value in values)
            ],
        )

    def repeats(self) -> TextTable | None:
        """Returns the table of repeats and new items, if those metrics were pooled."""
        pooled = self.backtest.pooled
        if not pooled or REPEAT_METRICS[0] not in pooled.metrics:
            return None
        blocks = [(f"Repeats and new items, for {g} users", pooled, g) for g in self._shown.groups]
        return metric_table(blocks, REPEAT_METRICS, self._lead[2], counted="lists")

    def unseen(self) -> TextTable | None:
        """Returns the table of unseen and rare items, if those metrics were pooled."""
        pooled = self.backtest.pooled
        if not pooled or not set(CATALOG_METRICS) <= set(pooled.metrics):
            return None
        blocks = [(f"Unseen and rare items, for {g} users", pooled, g) for g in self._shown.groups]
        return metric_table(blocks, CATALOG_METRICS, self._lead[2], counted="lists")

    def ageing(self) -> Ageing | None:
        """Returns the scores by the age of the fit, or None if no older fits were scored.

        Older fits have only the standard metrics, so NDCG stands in for any other.
        """
        group, metric, k = self._lead
        column = group, metric if METRICS[metric].standard else "ndcg", k
        return Ageing(self.backtest, column) if self.backtest.stale else None
