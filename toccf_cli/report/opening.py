"""Words the report's first page, which compares the models for a reader who knows no statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from toccf_cli.data.events import VALUE
from toccf_cli.evaluation.backtest import PLAIN_METRICS, Backtest
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.examples import Example, example_lists
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS, expand_groups
from toccf_cli.evaluation.summary import BEST, Column, Summary
from toccf_cli.report.ageing import Ageing
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.wording import counted, listing, segment_name, time_span

BENCHMARK_SPLITS = ("paper", "last-out", "last-basket")  # these cannot show how lists do in use
MOST_MODELS, MOST_SEGMENTS = 4, 5  # the most rows in each of the page's two tables
TOLERATED_LOSS = 0.05  # the share of its hits that a model may lose by being refitted less often
# What a model does, as its row of the table says after its name.
PLAIN_WORDS = {
    "pop": "the most popular items of all time",
    "trending": "the most popular items of late",
    "buy-again": "what the {user} {chose} before",
    "recently-seen": "what the {user} looked at last",
    "ranker": "learns from trends, tastes and habits",
}


class Figure(NamedTuple):
    """Holds a headline number, and the words under it."""

    number: str
    words: str


def opening_of(
    evaluation: Evaluation,
    backtests: Sequence[Backtest],
    ks: Sequence[int],
    titles: Mapping[str, str],
) -> "Opening | None":
    """Returns the first page, or None for a benchmark, whose report opens with the statistics.

    `ks` has the cut-offs that were asked for, and `titles` has the items' titles by ID.
    """
    options = evaluation.manifest.options
    if options.split in BENCHMARK_SPLITS or options.targets == "every":
        return None
    matching = (
        backtest for backtest in backtests if backtest.pooled and backtest.rules == evaluation.rules
    )
    return Opening(evaluation, next(matching, None), ks, titles)


@dataclass(frozen=True)
class Opening:
    """Supplies the sentences, numbers and tables of the report's first page.

    The numbers come from the backtest if it includes the evaluation's best model, because a
    backtest covers more periods. Otherwise they come from the evaluation.
    """

    evaluation: Evaluation
    backtest: Backtest | None  # one with pooled periods and the same list rules as the evaluation
    ks: Sequence[int]  # the cut-offs that were asked for
    titles: Mapping[str, str]  # the items' titles, by ID

    @cached_property
    def _used_backtest(self) -> Backtest | None:
        """Returns the backtest if the numbers come from it, and else None."""
        summary = self.evaluation.summary
        best = summary.ranking(("all", "precision", summary.ks[0]))[0]
        return self.backtest if self.backtest and best in self.backtest.summary.models else None

    @cached_property
    def _summary(self) -> Summary:
        return (self._used_backtest or self.evaluation).summary

    @cached_property
    def k(self) -> int:
        """Returns the length of the lists that the page is about."""
        return self._cutoff(self._summary)

    def _cutoff(self, summary: Summary) -> int:
        return next((k for k in summary.ks if k in self.ks), summary.ks[0])

    @cached_property
    def _has_value(self) -> bool:
        """Tells whether the lists were also scored in money."""
        return VALUE in self._summary.metrics

    @cached_property
    def _lead(self) -> Column:
        """Returns the column that ranks the models: precision, or value if that was named first."""
        in_money = self._has_value and list(self.evaluation.metrics[:1]) == [VALUE]
        return "all", VALUE if in_money else "precision", self.k

    @cached_property
    def _leader(self) -> str:
        return self._summary.ranking(self._lead)[0]

    @cached_property
    def _is_shop(self) -> bool:
        options = self.evaluation.manifest.options
        return bool(options.value or options.quantity or options.order)

    @property
    def user(self) -> str:
        """Returns the page's word for a user. `chose` and `chosen` give its verb."""
        return "customer" if self._is_shop else "user"

    @property
    def chose(self) -> str:
        return "bought" if self._is_shop else "chose"

    @property
    def chosen(self) -> str:
        return "bought" if self._is_shop else "chosen"

    @property
    def model(self) -> str:
        """Returns the display name of the best model."""
        return self._summary.display(self._leader)

    def _mean(self, metric: str, group: str = "all", model: str | None = None) -> float:
        return self._summary.value(model or self._leader, (group, metric, self.k))

    def headline(self) -> str:
        """Says which model made the best lists."""
        leader, *others = self._summary.ranking(self._lead)
        if not others:
            return f"Only {self.model} was tried."
        if self._summary.value(leader, self._lead) == self._summary.value(others[0], self._lead):
            return f"{self.model} and {self._summary.display(others[0])} did equally well."
        return f"Of the {len(others) + 1} models tried, {self.model} made the best lists."

    def method(self) -> str:
        """Says how the numbers were measured."""
        if self._used_backtest:
            periods = self._used_backtest.periods
            last = datetime.fromisoformat(periods[-1].until) - timedelta(microseconds=1)
            period = time_span(str(self._used_backtest.horizon), 1).removeprefix("1 ")
            when = f"For every {period} from {periods[0].cut[:10]} to {last:%Y-%m-%d}"
        else:
            part = self.evaluation.manifest.parts[self.evaluation.split]
            when = f"For the time from {part.first[:10]} to {part.last[:10]}"
        return (
            f"{when}, each model made lists of {counted(self.k, 'item')} from earlier data alone. "
            f"They were checked against what {counted(self._summary.users['all'], self.user)} "
            f"then {self.chose}. Those who {self.chose} nothing are not counted."
        )

    def figures(self) -> list[Figure]:
        """Returns the headline numbers: the best model's hits and value, and when to refit it."""
        hits = _format_amount(self.k * self._mean("precision"))
        figures = [
            Figure(f"{hits} of {self.k}", f"items on a list were {self.chosen}, on average"),
            Figure(
                _format_share(self._mean("1-call")),
                f"of the lists had an item that was {self.chosen}",
            ),
        ]
        if self._has_value:
            words = "was spent on a list's items, on average, in the shop's currency"
            figures.append(Figure(f"{self._mean(VALUE):,.2f}", words))
        return [*figures, self._refitting()]

    def _refitting(self) -> Figure:
        """Returns the longest time between fits that loses at most TOLERATED_LOSS of the hits."""
        backtest = self.backtest
        if not (backtest and backtest.stale and self._leader in backtest.summary.models):
            horizon = "" if self.evaluation.manifest.options.horizon else " --horizon 7d"
            command = f"toccf backtest{horizon} --stale 4"
            return Figure("Not known yet", f"how often to refit. To find out, run {command}")
        ageing = Ageing(backtest, ("all", "precision", self._cutoff(backtest.summary)))
        losses = {every: ageing.loss(self._leader, every) for every in range(1, backtest.stale + 2)}
        too_long = next((every for every, loss in losses.items() if loss > TOLERATED_LOSS), None)
        every = too_long - 1 if too_long else max(losses)
        horizon = str(backtest.horizon)
        words = f"is often enough to refit the model. That costs under {TOLERATED_LOSS:.0%}"
        if too_long:
            longer, loss = time_span(horizon, too_long), _format_share(losses[too_long])
            words = f"is how often to refit the model. Every {longer} would cost {loss}"
        words += f" of the items {self.chosen}"
        return Figure(f"Every {time_span(horizon, every).removeprefix('1 ')}", words)

    def findings(self) -> list[str]:
        """Says whether the leads could be luck, and what the figures do not show."""
        findings = []
        if len(self._summary.models) > 1:
            findings.append(self._compare_top_two("precision", f"In items {self.chosen}"))
            findings += [self._compare_top_two(VALUE, "In money")] if self._has_value else []
        if repeats := self._repeat_share():
            findings.append(
                f"{_format_share(repeats)} of the listed items were ones that the {self.user} had "
                f"{self.chosen} before."
            )
        what = "purchases" if self._is_shop else "choices"
        effect = "sales" if self._is_shop else "choices"
        findings.append(
            f"These are {what} that the lists foresaw, and not {effect} that they caused: nobody "
            "saw these lists. Only a live test can show what they add."
        )
        return findings

    @cached_property
    def _against_best(self) -> Summary | None:
        """Returns the tests of each model against the best other one."""
        if self._used_backtest:
            return self._used_backtest.against_best
        metrics = [name for name in PLAIN_METRICS if name in self._summary.metrics]
        return self.evaluation.measure(metrics, ["all"], self.k, BEST)

    def _compare_top_two(self, metric: str, heading: str) -> str:
        """Compares the two best models in one metric."""
        summary, column = self._summary, ("all", metric, self.k)
        first, second = summary.ranking(column)[:2]
        best, next_best = (summary.value(model, column) for model in (first, second))
        names = [summary.display(model) for model in (first, second)]
        if best == next_best:
            return f"{heading}, {listing(names)} are level."
        margin = f"{_format_share(best / next_best - 1)} " if next_best > 0 else ""
        lead = f"{heading}, {names[0]} is {margin}ahead of the next best, {names[1]}."
        test = self._against_best and self._against_best.differences.get(column, {}).get(first)
        if not test or test.baseline != second:
            return lead
        is_sure = test.verdict and summary.users["all"] >= FEWEST_TRUSTED_USERS
        return f"{lead} {'That is too much to be luck' if is_sure else 'That could be luck'}."

    def _repeat_share(self) -> float:
        summary, column = self._summary, ("all", "repeat-share", self.k)
        if not self._used_backtest and self.evaluation.task.keep_repeats:
            summary = self.evaluation.measure(["repeat-share"], ["all"], self.k)
        return summary.value(self._leader, column) if column in summary.estimates else 0.0

    def caveats(self) -> list[str]:
        """Returns warnings about how far the numbers can be trusted."""
        evaluation, users = self.evaluation, self._summary.users["all"]
        options = evaluation.manifest.options
        applying = {
            "The data is synthetic.": evaluation.manifest.synthetic,
            f"Only {counted(users, self.user)}: too few to rely on.": users < FEWEST_TRUSTED_USERS,
            "The models were tuned on this period, so they look better than they are.": (
                evaluation.split == "valid" and not self._used_backtest
            ),
            "Only the very next item counts as a success.": options.task_kind.next_event,
            "The data came already split, so it may not all be earlier.": bool(options.given_parts),
            f"Later events helped to decide who is in the data (--core {options.core}).": (
                options.core > 1
            ),
            f"Every list keeps to the rules: {evaluation.rules}.": bool(evaluation.rules),
        }
        return [caveat for caveat, applies in applying.items() if applies]

    def _header(self) -> list[str]:
        return [f"{self.chosen}, of {self.k}", *["spent on them"] * self._has_value]

    def _cells(self, model: str, groups: Sequence[str]) -> list[Cell]:
        """Returns the hits and the value of an average list, pooled over `groups`."""
        counts = [self._summary.count((group, "precision", self.k)) for group in groups]

        def mean(metric: str) -> float:
            return fmean([self._mean(metric, group, model) for group in groups], counts)

        money = [Cell(f"{mean(VALUE):,.2f}")] if self._has_value else []
        return [Cell(_format_amount(self.k * mean("precision"))), *money]

    def models_table(self) -> TextTable:
        """Shows the best models, and the simple one that they had to beat."""
        summary, ranking = self._summary, self._summary.ranking(self._lead)
        needed = [*ranking[:2], *filter(None, [summary.reference])]
        shown = list(dict.fromkeys([*needed, *ranking]))[:MOST_MODELS]
        rows = []
        for model in sorted(shown, key=ranking.index):
            words = PLAIN_WORDS.get(model, "").format(user=self.user, chose=self.chose)
            name = summary.display(model) + f": {words}" * bool(words)
            rows.append(Row([Cell(name), *self._cells(model, ["all"])]))
        return TextTable(["model", *self._header()], [Block("An average list, by model", rows)])

    def segments_table(self) -> TextTable | None:
        """Shows the largest segments, and the others together."""
        users = self._summary.users
        if not (segments := expand_groups(["segment"], users)):
            return None
        count = MOST_SEGMENTS if len(segments) <= MOST_SEGMENTS else MOST_SEGMENTS - 1
        parts = [(segment_name(group), [group]) for group in segments[:count]]
        if others := segments[count:]:
            parts.append((f"{len(others):,} others", others))
        sizes = [sum(users[group] for group in groups) for _, groups in parts]
        rows = [
            Row(
                [
                    Cell(name + " †" * (size < FEWEST_TRUSTED_USERS)),
                    Cell(f"{size:,}"),
                    *self._cells(self._leader, groups),
                ]
            )
            for (name, groups), size in zip(parts, sizes, strict=True)
        ]
        header = [segments[0].partition("=")[0], f"{self.user}s", *self._header()]
        notes = [f"† Too few {self.user}s to rely on."] * (min(sizes) < FEWEST_TRUSTED_USERS)
        return TextTable(
            header, [Block(f"An average list of {self.model}, by segment", rows)], notes
        )

    @cached_property
    def examples(self) -> list[Example]:
        """Returns some of the best model's last lists, with titles in place of item IDs."""
        examples = self._used_backtest.examples.get(self._leader, []) if self._used_backtest else []
        if not examples and (ranked := self.evaluation.model(self._leader)):
            examples = example_lists(self.evaluation.task, {"": ranked.lists})[""]

        def titled(items: list[str]) -> list[str]:
            return [self.titles.get(item, "").strip() or f"item {item}" for item in items]

        return [
            example._replace(recent=titled(example.recent), items=titled(example.items[: self.k]))
            for example in examples
        ]


def _format_amount(number: float) -> str:
    """Formats a number with two decimals, or with two significant digits if it is below 0.1."""
    return f"{number:.2f}" if number >= 0.1 or not number else f"{number:.2g}"


def _format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"
