"""Chooses a backtest's periods: those that parameters are tuned on, and those that are scored.

A cut is the time at which a period starts, and a horizon is the length of each period. Without a
horizon, the periods are a few long folds.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from toccf_cli.config.schema import BacktestOptions
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.options import as_datetime, parse_moment
from toccf_cli.data.outlier_times import plausible_span
from toccf_cli.data.periods import Horizon, Period
from toccf_cli.data.timeline import Timeline
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.backtests import last_cuts
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged

log = logging.getLogger(__name__)

DEFAULT_SCORED_PERIODS = 12  # scored by default under a horizon, but at most half of the log
MAX_PERIODS = 10_000
MAX_FOLDS = 50
TESTED_SHARE = Fraction(1, 2)  # the folds divide this last share of the events
VALID_SHARE = Fraction(1, 5)  # a fold is tuned on this last share of the events before its cut


class Round(NamedTuple):
    """Holds the periods to tune on, and the periods in which the tuned models are scored."""

    tuning: list[Period]
    periods: list[Period]  # with --stale N, the first N are not scored, but supply the older fits


@dataclass(frozen=True)
class Plan:
    """Holds a backtest's rounds: one of many periods under a horizon, or else one per fold."""

    timeline: Timeline
    rounds: list[Round]
    cuts: dict[str, Any]  # the config's `backtest` section that repeats this plan
    remedy: str  # the advice to give if the periods to tune on have no target

    @property
    def horizon(self) -> str | None:
        """Returns the length of each period, such as "7d", or None if the periods are folds."""
        return self.timeline.options.horizon


def plan_backtest(
    dataset: Dataset, options: BacktestOptions, tuning_periods: int, afresh: bool
) -> Plan:
    """Chooses the periods by a horizon, or else by folds or given cuts.

    Under a horizon, `tuning_periods` is how many periods to tune on. With `afresh`, the date at
    which tuning ends is not reused from the last backtest.
    """
    if parts := dataset.options.given_parts:
        raise UsageError(
            f"{dataset.name!r} is a split of your own, and a backtest would merge its parts. Score "
            "it with `toccf evaluate`; or, if the files together are your whole log, prepare them "
            f"under another name with a --from in place of each of --{', --'.join(parts)}."
        )
    if options.cuts and options.horizon:
        raise UsageError("--horizon and --cuts both choose the cuts; keep one.")
    if not options.cuts and (horizon := options.horizon or dataset.options.horizon):
        return _by_horizon(dataset, horizon, options, tuning_periods, afresh)
    if options.stale:
        raise UsageError("--stale counts periods, so it needs a --horizon, such as 7d.")
    if options.tune_until:
        raise UsageError(
            "--tune-until needs a --horizon, such as 7d; without one, each fold is tuned anew."
        )
    return _by_folds(dataset, options)


def _cut_by_time(timeline: Timeline, horizon: str | None) -> Timeline:
    """Replaces the timeline's split with a chronological one.

    A `next-item` split is kept if there is a horizon.
    """
    split = "next-item" if horizon and timeline.options.split == "next-item" else "chronological"
    options = timeline.options.model_copy(update={"split": split, "horizon": horizon})
    return replace(timeline, options=options)


def _by_horizon(
    dataset: Dataset, horizon: str, options: BacktestOptions, tuning_periods: int, afresh: bool
) -> Plan:
    timeline = _cut_by_time(dataset.timeline(), horizon)
    periods = timeline.periods(Horizon.parse(horizon), MAX_PERIODS)
    first = len(periods) - _scored_count(len(periods), options, horizon)
    cuts = {"horizon": horizon, "folds": len(periods) - first, "stale": options.stale}
    end = periods[first].cut
    if options.tune_until is not None:
        end = min(end, parse_moment(options.tune_until, "--tune-until"))
    elif not afresh:
        end = _end_of_tuning(dataset, periods[: first + 1], cuts)
    tuning = [period for period in periods if period.until <= end][-tuning_periods:]
    later = "give a later --tune-until" if options.tune_until else "lower --folds"
    return Plan(
        timeline,
        [Round(tuning, periods[first - options.stale :])],
        cuts | {"tune_until": iso(end)},
        f"{later}, raise --periods, or choose a shorter --horizon",
    )


def _scored_count(periods: int, options: BacktestOptions, horizon: str) -> int:
    """Returns how many of the log's `periods` are scored, and refuses more than will fit."""
    available = periods - options.stale
    default = max(1, min(DEFAULT_SCORED_PERIODS, periods // 2, available))
    folds = options.folds if "folds" in options.model_fields_set else default
    if folds > available:
        remedies = [f"lower --folds to {available}"] if available > 0 else []
        remedies += ["lower --stale"] if options.stale else []
        remedy = " or ".join([*remedies, "choose a shorter --horizon"])
        raise ToccfError(
            f"The log holds {periods} whole periods of {horizon} with events before them, and this "
            f"backtest needs {folds + options.stale}; {remedy}."
        )
    return folds


def _end_of_tuning(dataset: Dataset, periods: Sequence[Period], cuts: dict[str, Any]) -> int:
    """Returns the time at which tuning ends. The last of `periods` is the first scored period.

    That is normally the first scored cut. But if the same backtest ran before the log grew, its
    earlier date is kept, so that its parameters and lists can be reused.
    """
    first, earlier = periods[-1].cut, {}
    with suppress(Damaged):
        earlier = last_cuts(dataset)
    if any(earlier.get(key) != cuts[key] for key in ("horizon", "folds")):
        return first
    kept = parse_moment(earlier["tune_until"], "--tune-until")
    if kept not in (period.cut for period in periods[1:-1]):
        return first
    log.info(
        f"As in the last backtest, parameters are chosen on the periods before {iso(kept)}, so "
        f"that only what is new is computed; `--tune-until {iso(first)}` chooses them afresh."
    )
    return kept


def _by_folds(dataset: Dataset, options: BacktestOptions) -> Plan:
    timeline = _cut_by_time(dataset.timeline(), None)
    times = np.sort(timeline.scored_times())
    times = times[times <= plausible_span(times)[1]]  # an outlier must not end the last fold
    cuts = _given_cuts(times, options.cuts) if options.cuts else _even_cuts(times, options.folds)
    rounds = []
    for cut, until in pairwise([*cuts, int(times[-1]) + 1]):
        valid_from = int(times[int(int(np.searchsorted(times, cut)) * (1 - VALID_SHARE))])
        if valid_from == times[0]:
            raise ToccfError(
                f"Too few events lie before {as_datetime(cut):%F %H:%M} to train and tune on; "
                "choose later --cuts."
            )
        rounds.append(Round([Period(valid_from, cut)], [Period(cut, until)]))
    dates = ",".join(as_datetime(cut).replace(tzinfo=None).isoformat() for cut in cuts)
    return Plan(timeline, rounds, {"cuts": dates}, "choose other --cuts")


def _even_cuts(times: Array, folds: int) -> list[int]:
    """Returns cuts that divide the last `TESTED_SHARE` of the events into equal folds."""
    if not 2 <= folds <= MAX_FOLDS:
        raise UsageError(f"Without a --horizon, --folds must be from 2 to {MAX_FOLDS}.")
    shares = (1 - TESTED_SHARE * left / folds for left in range(folds, 0, -1))
    cuts = [int(times[int(share * len(times))]) for share in shares]
    if len({int(times[0]), *cuts}) <= folds:
        raise ToccfError(f"Too many events share one time for {folds} folds; lower --folds.")
    return cuts


def _given_cuts(times: Array, dates: Sequence[str]) -> list[int]:
    cuts = [parse_moment(text, "--cuts") for text in dates]
    if not all(times[0] < cut <= times[-1] for cut in cuts):
        span = f"{as_datetime(int(times[0])):%F} to {as_datetime(int(times[-1])):%F}"
        raise UsageError(f"--cuts must lie within the log, which runs from {span}.")
    return sorted(set(cuts))
