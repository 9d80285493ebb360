"""Loads the metrics that the user's flags, arguments and config name. No other code is run."""

from pathlib import Path
from typing import Any

from toccf_cli.errors import UsageError


class MetricLoader:
    """Loads one command's user-defined metrics, and refuses two that share a label."""

    def __init__(self) -> None:
        self._sources: dict[str, str] = {}  # a hash of each metric's code, by its label in tables

    def labelled(self, settings: Any, folder: Path) -> Any:
        """Returns unvalidated config keys, with each user-defined metric replaced by its label.

        A metric's label is its name in tables. Relative paths start from `folder`.
        """
        if not isinstance(settings, dict):
            return settings
        settings = dict(settings)
        for name, load in (("tune", self._objective), ("evaluate", self._labels)):
            section = settings.get(name)
            if isinstance(section, dict) and section.get("metric") is not None:
                settings[name] = section | {"metric": load(section["metric"], folder)}
        return settings

    def _objective(self, objective: Any, folder: Path) -> Any:
        """Loads the tuning objective, which is NAME@K or, from Python, a metric and K."""
        if isinstance(objective, list) and len(objective) == 2 and type(objective[1]) is int:
            return f"{self._label(objective[0], folder)}@{objective[1]}"
        if isinstance(objective, str) and "@" in objective.rpartition(":")[2]:
            name, _, k = objective.rpartition("@")
            return f"{self._label(name, folder)}@{k}"
        if self._label(objective, folder) is not objective:
            example = f"{objective}@5" if isinstance(objective, str) else "metric=(METRIC, 5)"
            raise UsageError(f"The objective needs a cut-off; write it as {example}.")
        return objective

    def _labels(self, metrics: Any, folder: Path) -> list[Any]:
        return [
            self._label(metric, folder)
            for metric in (metrics if type(metrics) is list else [metrics])
        ]

    def _label(self, metric: Any, folder: Path) -> Any:
        """Loads a user-defined metric and returns its label. Returns anything else unchanged."""
        if isinstance(metric, str) and ":" not in metric and not metric.endswith(".py"):
            return metric  # it is no plugin, so skip the slow import of Numba
        from toccf_cli.evaluation.user_metrics import register_metric
        from toccf_cli.models.plugins.loader import from_definition, load_as
        from toccf_cli.models.plugins.metric_definition import MetricDefinition
        from toccf_cli.models.plugins.references import absolute_reference

        if isinstance(metric, str):
            plugin = load_as(MetricDefinition, absolute_reference(metric, folder))
        elif isinstance(metric, MetricDefinition):
            plugin = from_definition(metric)
        elif callable(metric):
            raise UsageError("A function is not yet a metric; pass toccf.define_metric(function).")
        else:
            return metric  # the config's validation will refuse it
        label = register_metric(plugin)
        if self._sources.setdefault(label, plugin.source) != plugin.source:
            raise UsageError(
                f"Two metrics would be called {label}; give each define_metric a `name`."
            )
        return label
