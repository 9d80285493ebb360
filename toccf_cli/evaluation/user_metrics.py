"""Adds users' own metrics to the table of metrics, once the user has named them."""

import math
import re

from toccf_cli.data.interactions import Array
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.metrics import ALIASES, METRICS, Code, Metric, TopK
from toccf_cli.models.plugins.loader import Plugin
from toccf_cli.models.plugins.metric_definition import MetricDefinition, score_each_list
from toccf_cli.models.plugins.references import relative_reference

METRIC_PLUGINS: dict[str, Plugin[MetricDefinition]] = {}  # by label


def as_metric(plugin: Plugin[MetricDefinition]) -> Metric:
    """Wraps a loaded definition as a row of the table of metrics."""
    definition, reference = plugin.definition, relative_reference(plugin.kind)

    def compute(lists: TopK) -> Array:
        return score_each_list(
            definition.function, reference, plugin.reads_catalog, lists.items, lists.task, lists.ks
        )

    return Metric(
        plugin.label,
        plugin.label,
        compute,
        direction=-1 if definition.lower_is_better else 1,
        bounds=(-math.inf, math.inf),
        note=f"For {plugin.label}, lower is better." * definition.lower_is_better,
        reads_catalog=plugin.reads_catalog,
        code=Code(plugin.kind, plugin.source, dict(plugin.files)),
    )


def register_metric(plugin: Plugin[MetricDefinition]) -> str:
    """Adds a user's metric to METRICS, and returns its label."""
    label = plugin.label
    built_in = {*METRICS, *ALIASES} - METRIC_PLUGINS.keys()
    is_plain = isinstance(label, str) and re.fullmatch(r"\w[\w.-]*", label)
    if not is_plain or label.lower() in built_in:
        why = "as a built-in one is" if is_plain else "which is not a plain word"
        raise UsageError(
            f"The metric {relative_reference(plugin.kind)} would be called {label!r}, {why}; "
            'give define_metric another name, such as name="my-metric".'
        )
    METRIC_PLUGINS[label], METRICS[label] = plugin, as_metric(plugin)
    return label
