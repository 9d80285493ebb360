"""Finds new parameters for served models, and tests them on periods that the search never saw."""

import logging
from collections.abc import Sequence
from fractions import Fraction

from toccf_cli.config.model_specs import Request
from toccf_cli.config.schema import Config
from toccf_cli.data.periods import Horizon, last_periods
from toccf_cli.data.timeline import Timeline
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.fitting.runner import Runner
from toccf_cli.store.choices import Choice
from toccf_cli.store.dataset import period_fit_data
from toccf_cli.tuning.retune import Verdict, compare, search_again, searched_as_before

log = logging.getLogger(__name__)

JUDGED_PERIODS = 4  # the latest periods, on which the new and the present parameters are compared
DEFAULT_HORIZON = Horizon(share=Fraction(5, 100))  # for a data set that was prepared without one


def retune(
    runner: Runner,
    timeline: Timeline,
    choices: Sequence[Choice],
    config: Config,
    request: Request,
    rules: ListRules,
) -> dict[str, Verdict]:
    """Tunes each model again, and tests any new winner against the model's present parameters.

    `choices` hold the present parameters, and the test's lists are made under the list `rules`.
    The result has a verdict only for the models whose search found other parameters.
    """
    horizon = timeline.options.task_kind.horizon or DEFAULT_HORIZON
    # --test-until is ignored here, since parameters for future lists need the latest periods.
    times = timeline.events.times[timeline.events.times <= timeline.last_time()]
    periods = last_periods(times, horizon, config.tune.periods + JUDGED_PERIODS, None)
    first_judged = max(len(periods) - JUDGED_PERIODS, min(len(periods) // 2, config.tune.periods))
    searched, judged = (
        period_fit_data(timeline, part) for part in (periods[:first_judged], periods[first_judged:])
    )
    if not (searched and judged):
        log.warning(
            "The parameters stay: --retune needs periods with events to search on, and later "
            "ones to judge on. Prepare the data with a shorter --horizon."
        )
        return {}
    verdicts = {}
    for choice in choices:
        options = searched_as_before(choice, config.tune)
        candidate = search_again(runner, choice, searched, options, request, config.models)
        if candidate and (verdict := compare(runner, choice, candidate, judged, options, rules)):
            verdicts[choice.name] = verdict
            log.info(
                f"{choice.name} {'takes' if verdict.won else 'does not take'} the search's choice "
                f"({candidate.summary()}): "
                f"{verdict.metric} is {verdict.searched:.4f} against {verdict.present:.4f} on the "
                f"last {len(judged)} periods"
                + ("." if verdict.p is None else f" (p = {verdict.p:.2g}).")
            )
    return verdicts
