"""Lists an item's audience: the users who are most likely to choose it in the next period.

Audiences have a model of their own, which is fitted on first use and stored with the data.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.config.schema import Config
from toccf_cli.data.events import Events, used_codes
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.options import as_datetime
from toccf_cli.data.outlier_times import plausible_span
from toccf_cli.data.periods import LENGTHS, Horizon
from toccf_cli.data.timeline import LAST_PARTS, Stage
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.audience.choices import ChoiceLog, Choices
from toccf_cli.models.audience.model import (
    VERSION,
    AudienceModel,
    PeriodScore,
    audiences,
    fit_audience,
)
from toccf_cli.serving.list_files import Columns
from toccf_cli.serving.recipients import nearest_id
from toccf_cli.store.audience_files import StoredAudience, read_audience, write_audience
from toccf_cli.store.dataset import Dataset
from toccf_cli.workflows.given_ids import Ids, as_known

log = logging.getLogger(__name__)

DEFAULT_PERIOD = 7 * DAY
FEWEST_PERIODS = 4  # a log with fewer weeks gets a shorter period by default
FEWEST_BUYERS = 30  # with fewer, a comparison of two counts is mostly chance


@dataclass(frozen=True, eq=False)
class _Events:
    """Holds the events that audiences are made from, in periods counted back from the last."""

    choices: ChoiceLog  # which user chose which item in which period
    user_ids: Array
    item_ids: Array
    end: int  # the time just after the last event
    period: int  # the length of one period

    @classmethod
    def of(cls, dataset: Dataset, horizon: str | None, stage: Stage = "everything") -> "_Events":
        """Reads the events of a `stage`: "train", "refit" (train and valid) or "everything"."""
        timeline, last_part = dataset.timeline(), LAST_PARTS[stage]
        known = timeline.events.parts <= last_part
        targets, signals = timeline.events.select(known), timeline.signals
        last = timeline.end if stage == "everything" else timeline.last_time(known)
        period = _period(targets, horizon or dataset.options.horizon)
        if signals is not None:
            signals = signals.select(timeline.signal_parts <= last_part)
        choices = ChoiceLog(
            Choices.of(targets, last + 1, period),
            None if signals is None else Choices.of(signals, last + 1, period),
            len(targets.user_ids),
            len(targets.item_ids),
            dataset.keeps_repeats,
        )
        return cls(choices, targets.user_ids, targets.item_ids, last + 1, period)

    @cached_property
    def key(self) -> str:
        """Hashes everything that a fit depends on."""
        digest = hashlib.sha256(f"{VERSION} {self.choices.keep_repeats}".encode())
        for kind in self.choices.kinds:
            digest.update(f"{len(kind)}:".encode())
            for column in vars(kind).values():
                digest.update(column.astype("<i8").data)
        return digest.hexdigest()[:32]


def audience(
    dataset: Dataset, config: Config, items: Ids, evaluated: bool = False
) -> Iterator[Columns]:
    """Returns the audience of each item, as a block of rows.

    The items are checked and the model is fitted at once, but each block is computed only when it
    is read. With `evaluated`, the test part's events are left out.
    """
    horizon, stage = config.audience.horizon, dataset.stage_for("test")
    events = _Events.of(dataset, horizon, stage if evaluated else "everything")
    codes = _item_codes(events, items, dataset.name)
    stored = read_audience(dataset.folder / "data")
    if stored is None or stored.key != events.key:
        log.info("Fitting for audiences, once for this data.")
        stored = StoredAudience(_fit_model(events, config), events.key, horizon or "")
        if not evaluated:
            _store_fit(dataset, stored)
    log.info(
        f"Scores are the probability of choosing the item in the {_in_words(events.period)} after "
        f"{as_datetime(events.end - 1):%Y-%m-%d %H:%M}"
        f"{' (synthetic data)' * dataset.manifest.synthetic}."
    )
    _log_past_scores(stored.model.scores, events)
    return (
        {
            "item": np.full(len(users), events.item_ids[item], object),
            "rank": np.arange(1, len(users) + 1),
            "user": events.user_ids[users],
            "score": scores.astype(np.float32),
        }
        for item, users, scores in audiences(
            stored.model.forest, events.choices, codes, config.audience.k
        )
    )


def refit_audience(old: Dataset, new: Dataset, config: Config) -> None:
    """Fits the audience model on the `new` data, if the `old` data had such a model."""
    if (stored := read_audience(old.folder / "data")) is None:
        return
    horizon = config.audience.horizon or stored.horizon
    events = _Events.of(new, horizon)
    try:
        model = _fit_model(events, config)
    except ToccfError as error:  # this failure must not stop a refresh or an erasure
        log.warning("The fit for audiences is not renewed: %s", error)
        return
    write_audience(new.folder / "data", StoredAudience(model, events.key, horizon))
    _log_past_scores(model.scores, events)


def _period(targets: Events, horizon: str | None) -> int:
    """Returns the length of a period.

    A horizon such as 2% becomes the time that the latest 2% of the events span.
    """
    first, last = plausible_span(targets.times)
    if horizon is None:
        length = min(DEFAULT_PERIOD, (last - first) // FEWEST_PERIODS)
    elif (parsed := Horizon.parse(horizon)).length:
        return parsed.length
    else:
        times = targets.times[targets.times <= last]
        length = last - int(np.quantile(times, float(1 - parsed.share), method="lower"))
    unit = DAY if length >= DAY else LENGTHS["h"]
    return max(1, length // unit) * unit


def _in_words(period: int) -> str:
    count, unit = (period // LENGTHS["h"], "hour") if period % DAY else (period // DAY, "day")
    return unit if count == 1 else f"{count:,} {unit}s"


def _item_codes(events: _Events, items: Ids, name: str) -> Array:
    """Returns the items' codes, and refuses one with no event in the data set `name`."""
    codes = np.concatenate([kind.items for kind in events.choices.kinds])
    index = {events.item_ids[code]: code for code in used_codes(codes, len(events.item_ids))}
    if not (wanted := dict.fromkeys(as_known(items, index))):
        raise UsageError("Name at least one item.")
    for item in wanted:
        if item not in index:
            raise ToccfError(
                f"{name!r} has no event with the item {item!r}; the nearest ID is "
                f"{nearest_id(item, index)!r}."
            )
    return np.array([index[item] for item in wanted])


def _fit_model(events: _Events, config: Config) -> AudienceModel:
    model = fit_audience(events.choices, core_count(config.tune.workers))
    if model is None:
        remedy = "give a shorter --horizon, or " * (events.choices.periods < FEWEST_PERIODS)
        raise ToccfError(
            f"No user comes back for a known item in a later period of {_in_words(events.period)}, "
            f"so there is nothing to learn audiences from; {remedy}prepare a log in which users "
            "return."
        )
    return model


def _store_fit(dataset: Dataset, stored: StoredAudience) -> None:
    try:
        with dataset.lock_if_unchanged(events=True):
            write_audience(dataset.folder / "data", stored)
    except OSError as error:  # a user who may only read the work directory still gets audiences
        log.info("The fit is not kept (%s).", error.strerror)


def _log_past_scores(scores: Sequence[PeriodScore], events: _Events) -> None:
    """Logs how many buyers the audiences held in past periods, beside a ranking by counts."""
    if not scores:
        log.warning(
            "The log has too few periods to score audiences in the past, so their probabilities "
            "are untested; a shorter --horizon gives more periods."
        )
        return
    buyers, baseline = sum(score.found for score in scores), sum(score.baseline for score in scores)
    baseline_name = "bought it most often" if events.choices.keep_repeats else "bought the most"
    since = iso(events.end - scores[-1].periods_back * events.period)[:10]
    periods = "1 past period" if len(scores) == 1 else f"{len(scores)} past periods"
    ratio = f" ({buyers / baseline:.2f} times as many)" if baseline >= FEWEST_BUYERS else ""
    verdict = ""
    if max(buyers, baseline) < FEWEST_BUYERS:
        verdict = " These are too few to tell the two apart."
    elif buyers < baseline:
        verdict = " On this log, that simple order did better."
    log.log(
        logging.WARNING if verdict else logging.INFO,
        f"In {periods} from {since}, audiences of {scores[0].users:,} users for the "
        f"{scores[0].items:,} best sellers held {buyers:,} buyers, beside {baseline:,} for "
        f'"{baseline_name}"{ratio}. Their probabilities added up to '
        f"{sum(score.expected for score in scores):,.0f}.{verdict}",
    )
