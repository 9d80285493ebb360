"""Offers each command as a Python function, with its flags as arguments."""

from toccf_cli.api.experiments import (
    backtest,
    evaluate,
    export,
    forget,
    paired_tests,
    prepare,
    refresh,
    report,
    sweep,
    table,
    train,
    tune,
)
from toccf_cli.api.loaded_model import Model, audience, load_model, recommend

__all__ = [
    "Model",
    "audience",
    "backtest",
    "evaluate",
    "export",
    "forget",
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
