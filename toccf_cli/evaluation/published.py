"""Defines the published results that a config can show beside those of a run."""

import re

from pydantic import BaseModel, ConfigDict, Field, field_validator

from toccf_cli.evaluation.metrics import METRICS, metric_name


class Published(BaseModel):
    """Holds one model's published results on the test part of a data set, for all users."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    model: str = Field(min_length=1)
    source: str = Field(min_length=1)
    figures: dict[str, float]  # by names like ndcg@10
    dataset: str | None = None  # None stands for every data set of the config
    differences: str = ""  # how its protocol differs from the config's

    @field_validator("figures")
    @classmethod
    def _known_columns(cls, figures: dict[str, float]) -> dict[str, float]:
        named = {}
        for column, value in figures.items():
            match = re.fullmatch(r"(.+)@([1-9]\d*)", column)
            if not match or metric_name(match[1]) not in METRICS:
                raise ValueError(f"{column!r} is no metric with a cut-off, such as ndcg@10")
            named[f"{metric_name(match[1])}@{match[2]}"] = value
        return named
