"""A finished sweep: one model's scores at each point of a grid around its chosen parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from toccf_cli.evaluation.summary import Summary


class SweepPoint(NamedTuple):
    name: str  # under which the summary has its scores, unless it diverged
    params: dict[str, Any]
    is_chosen: bool  # whether these are the model's chosen parameters


@dataclass(frozen=True)
class Sweep:
    """The summary treats each point as a model."""

    label: str  # the data set's, for a reader
    model: str
    split: str
    rules: str  # those that every list keeps to
    axes: list[str]
    seeds: int
    points: list[SweepPoint]
    summary: Summary

    @property
    def scored(self) -> list[SweepPoint]:
        return [point for point in self.points if point.name in self.summary.models]

    def rows(self) -> list[dict[str, Any]]:
        """Returns the rows of its CSV file, without the data set's name and the rules."""
        rows = []
        for point in self.scored:
            for row in self.summary.rows(point.name):
                row |= {"params": point.params, "seeds": self.seeds, "chosen": point.is_chosen}
                taken = {"dataset", "model", "split", "rules", *row}  # a parameter may be called k
                values = {"param_" * (a in taken) + a: point.params[a] for a in self.axes}
                rows.append({"model": self.model, "split": self.split, **values, **row})
        return rows
