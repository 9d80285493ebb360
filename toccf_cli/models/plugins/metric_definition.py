"""Provides `define_metric`, with which a user declares a metric, and calls such a metric."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.models.plugins.event_log import Log, read_only, training_log
from toccf_cli.models.plugins.user_errors import user_code

MetricFunction = Callable[[Array, set[int], Log], Any]


@dataclass(frozen=True, eq=False)
class MetricDefinition:
    """Holds the checked arguments of `define_metric`."""

    # Error messages use these two.
    noun: ClassVar[str] = "metric"
    usage: ClassVar[str] = "define_metric(function)"

    function: MetricFunction
    lower_is_better: bool
    name: str | None


def define_metric(
    function: MetricFunction, *, lower_is_better: bool = False, name: str | None = None
) -> MetricDefinition:
    """Declares a metric by a `function(listed, targets, log)` that scores one list.

    `listed` is an array of the list's first K item codes, `targets` is the set of the user's
    held-out ones, and `log` is the fit's `Log`.

    lower_is_better: True if tuning and tables should prefer the lowest mean.
    name: its label, in place of the file's stem.
    """
    try:
        inspect.signature(function).bind("listed", "targets", "log")
    except (TypeError, ValueError):
        raise UsageError("define_metric: give it a function(listed, targets, log).") from None
    return MetricDefinition(function, bool(lower_is_better), name)


class MetricLog(Log):
    """Holds the fit's events for a metric. Its item codes cover every item that a list may hold."""

    def __init__(self, task: Task, reads_catalog: bool) -> None:
        fit_log, n_items = training_log(task.train), len(task.train.candidate_ids)
        super().__init__(task.train, fit_log.rows, n_items, fit_log._make_events, fit_log._signals)
        self.may_read_catalog = reads_catalog
        self._item_ids = task.truth.item_ids
        # A metric may ask for these once for every list.
        for method in ("item_features", "item_column"):
            setattr(self, method, cache(getattr(self, method)))

    @property
    def item_ids(self) -> Array:
        """The ID for each code. Those past `n_items` are targets that no list can hold."""
        return read_only(self._item_ids)


# The lists of one task share a log, so that a metric can cache what it derives from it.
_logs: WeakKeyDictionary[Task, dict[bool, MetricLog]] = WeakKeyDictionary()


def score_each_list(
    function: MetricFunction,
    label: str,
    reads_catalog: bool,
    lists: Array,
    task: Task,
    ks: Sequence[int],
) -> Array:
    """Calls a user-defined metric on every list, and returns an array of cut-offs x lists.

    `label` names the metric in errors, and `reads_catalog` lets it read the table of items.
    """
    logs = _logs.setdefault(task, {})
    if reads_catalog not in logs:
        logs[reads_catalog] = MetricLog(task, reads_catalog)
    log, truth = logs[reads_catalog], task.truth
    values = np.empty((len(ks), len(lists)))

    def case(row: int, k: int) -> str:
        return f"{label} for user {task.list_ids[row]!r} at K={k}"

    for row, items in enumerate(lists):
        targets = truth.items[truth.indptr[row] : truth.indptr[row + 1]].tolist()
        listed = items[items >= 0]
        for place, k in enumerate(ks):
            try:
                # Each call gets copies, so that no change to them reaches the next.
                value = function(listed[:k].astype(np.int64), set(targets), log)
                finite = isinstance(value, Real | np.bool_) and math.isfinite(value)
            except ToccfError as error:
                raise ToccfError(f"The metric {case(row, k)} failed: {error}") from error
            except (Exception, SystemExit):
                with user_code(f"The metric {case(row, k)}"):
                    raise
            if not finite:
                raise ToccfError(
                    f"The metric {case(row, k)} returned {value!r:.60}; make it return a finite "
                    f"number for every list, even an empty one.{_source_location(function)}"
                )
            values[place, row] = value
    return values


def _source_location(function: MetricFunction) -> str:
    """Returns the line of a traceback that points at the function, if it has a source."""
    code = getattr(function, "__code__", None)
    if code is None:
        return ""
    return f'\n  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}'
