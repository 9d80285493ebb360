"""Holds a sweep: one model's scores at each point of a grid around its chosen parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from toccf_cli.evaluation.summary import Summary


class SweepPoint(NamedTuple):
    """Holds the parameters at one point of a sweep's grid."""

    name: str  # its name in the summary, which lacks a point whose training diverged
    params: dict[str, Any]
    is_chosen: bool  # whether these are the model's chosen parameters


@dataclass(frozen=True)
class Sweep:
    """Holds a finished sweep. Its summary scores each point as if it were a separate model."""

    label: str  # the data set's name, as tables show it
    model: str
    split: str  # the held-out part that was scored: valid or test
    rules: str  # the list rules, in words
    axes: list[str]  # the parameters that vary
    seeds: int  # how many seeds each point was fitted with
    points: list[SweepPoint]
    summary: Summary

    @property
    def scored(self) -> list[SweepPoint]:
        """Returns the points whose training did not diverge."""
        return [point for point in self.points if point.name in self.summary.models]

    def rows(self) -> list[dict[str, Any]]:
        """Returns the rows of the sweep's CSV file, without the data set's name and the rules."""
        rows = []
        for point in self.scored:
            for row in self.summary.rows(point.name):
                row |= {"params": point.params, "seeds": self.seeds, "chosen": point.is_chosen}
                taken = {"dataset", "model", "split", "rules", *row}  # a parameter may be called k
                values = {"param_" * (a in taken) + a: point.params[a] for a in self.axes}
                rows.append({"model": self.model, "split": self.split, **values, **row})
        return rows
