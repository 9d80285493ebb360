"""Loads the metrics that the user's flags, arguments and config name. No other code is run."""

from pathlib import Path
from typing import Any

from toccf_cli.errors import UsageError


class MetricLoader:
    """Loads the metrics of one command, in which no two may share a label."""

    def __init__(self) -> None:
        self._sources: dict[str, str] = {}  # by label

    def labelled(self, given: Any, folder: Path) -> Any:
        """Returns a config's unchecked keys with a label in place of each user's metric.

        Relative paths start from `folder`.
        """
        if not isinstance(given, dict):
            return given
        given = dict(given)
        for name, load in (("tune", self._objective), ("evaluate", self._measured)):
            section = given.get(name)
            if isinstance(section, dict) and section.get("metric") is not None:
                given[name] = section | {"metric": load(section["metric"], folder)}
        return given

    def _objective(self, given: Any, folder: Path) -> Any:
        """Loads NAME@K or, from Python, a pair of a metric and K."""
        if isinstance(given, list) and len(given) == 2 and type(given[1]) is int:
            return f"{self._label(given[0], folder)}@{given[1]}"
        if isinstance(given, str) and "@" in given.rpartition(":")[2]:
            name, _, k = given.rpartition("@")
            return f"{self._label(name, folder)}@{k}"
        if self._label(given, folder) is not given:
            example = f"{given}@5" if isinstance(given, str) else "metric=(METRIC, 5)"
            raise UsageError(f"The objective needs a cut-off; write it as {example}.")
        return given

    def _measured(self, given: Any, folder: Path) -> list[Any]:
        return [self._label(each, folder) for each in (given if type(given) is list else [given])]

    def _label(self, given: Any, folder: Path) -> Any:
        if isinstance(given, str) and ":" not in given and not given.endswith(".py"):
            return given  # without the wait for Numba
        from toccf_cli.evaluation.user_metrics import register_metric
        from toccf_cli.models.plugins.loader import from_definition, load_as
        from toccf_cli.models.plugins.metric_definition import MetricDefinition
        from toccf_cli.models.plugins.references import absolute_reference

        if isinstance(given, str):
            plugin = load_as(MetricDefinition, absolute_reference(given, folder))
        elif isinstance(given, MetricDefinition):
            plugin = from_definition(given)
        elif callable(given):
            raise UsageError("A function is not yet a metric; pass toccf.define_metric(function).")
        else:
            return given  # which the config's check will refuse
        label = register_metric(plugin)
        if self._sources.setdefault(label, plugin.source) != plugin.source:
            raise UsageError(
                f"Two metrics would be called {label}; give each define_metric a `name`."
            )
        return label
