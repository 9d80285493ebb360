"""Time-aware top-N recommendation experiments. The names in `__all__` are the stable API."""

from typing import TYPE_CHECKING, Any

from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.version import __version__

if TYPE_CHECKING:
    from toccf_cli.api import (
        Model,
        backtest,
        evaluate,
        load_model,
        paired_tests,
        prepare,
        recommend,
        report,
        train,
        tune,
    )

__all__ = [
    "Model",
    "ToccfError",
    "UsageError",
    "__version__",
    "backtest",
    "evaluate",
    "load_model",
    "paired_tests",
    "prepare",
    "recommend",
    "report",
    "train",
    "tune",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that `toccf --help` does not wait for Numba and DuckDB.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from toccf_cli import api

        return getattr(api, name)
