"""Time-aware top-N recommendation experiments. The names in `__all__` are the stable API."""

import sys
from types import ModuleType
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
        refresh,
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
    "refresh",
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

    class _Package(ModuleType):
        def __setattr__(self, name: str, value: Any) -> None:
            # Importing the folder `report` would put it in the place of the function.
            if not (name in __all__ and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

    sys.modules[__name__].__class__ = _Package
