"""Runs time-aware top-N recommendation experiments. `__all__` lists the stable API."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.version import __version__

if TYPE_CHECKING:
    from toccf_cli.api import (
        Model,
        audience,
        backtest,
        evaluate,
        export,
        forget,
        load_model,
        paired_tests,
        prepare,
        recommend,
        refresh,
        report,
        sweep,
        table,
        train,
        tune,
    )
    from toccf_cli.models.base import Params
    from toccf_cli.models.plugins.builtin_scorers import dot_scores, item_matrix
    from toccf_cli.models.plugins.custom_scorer import CustomScorer
    from toccf_cli.models.plugins.definition import define_model
    from toccf_cli.models.plugins.event_log import Log
    from toccf_cli.models.plugins.metric_definition import define_metric
    from toccf_cli.models.scorers import Popularity, UserFactors

__all__ = [
    "CustomScorer",
    "Log",
    "Model",
    "Params",
    "Popularity",
    "ToccfError",
    "UsageError",
    "UserFactors",
    "__version__",
    "audience",
    "backtest",
    "define_metric",
    "define_model",
    "dot_scores",
    "evaluate",
    "export",
    "forget",
    "item_matrix",
    "load_model",
    "paired_tests",
    "prepare",
    "recommend",
    "refresh",
    "report",
    "sweep",
    "table",
    "train",
    "tune",
]

# The module of each public name that is not in `api`. Built-in models use these names, and cannot
# import `api`, because `api` imports those models.
_MODULE_OF = {
    "CustomScorer": "models.plugins.custom_scorer",
    "Log": "models.plugins.event_log",
    "Params": "models.base",
    "Popularity": "models.scorers",
    "UserFactors": "models.scorers",
    "define_metric": "models.plugins.metric_definition",
    "define_model": "models.plugins.definition",
    "dot_scores": "models.plugins.builtin_scorers",
    "item_matrix": "models.plugins.builtin_scorers",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that `toccf --help` does not wait for Numba and DuckDB.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF.get(name, 'api')}"), name)

    class _Package(ModuleType):
        """Keeps the public functions from being hidden by subpackages of the same name."""

        def __setattr__(self, name: str, value: Any) -> None:
            # Importing the folder `report` would put it in the place of the function.
            if not (name in __all__ and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

    sys.modules[__name__].__class__ = _Package
