"""Holds a model's ranked lists, with what a table says about the model."""

from dataclasses import dataclass, field
from typing import Any

from toccf_cli.data.interactions import Array
from toccf_cli.models.base import Algorithm
from toccf_cli.models.composite import CompositeParams
from toccf_cli.models.registry import algorithm_of


@dataclass(frozen=True, eq=False)
class Ranked:
    """Holds one model's lists for a task, in the order of the users in the task's `truth`."""

    name: str
    kind: str  # its registry name, or "lists" for lists made by another tool
    # int32, seeds x users x K: indices into the truth's item_ids; -1 pads a short list.
    lists: Array
    params: dict[str, Any] = field(default_factory=dict)
    tuned: tuple[str, ...] = ()  # the parameters that were chosen on `valid`
    tunable: bool = False  # whether `tune` searches any of its parameters by default
    seeds: tuple[int, ...] = ()  # along the first axis of `lists`; empty if training is not random
    remark: str = ""  # for its table row, such as the weights that a blend chose
    feature_importance: dict[str, float] = field(default_factory=dict)  # a share by feature

    @property
    def algorithm(self) -> Algorithm[Any] | None:
        """Returns the model's algorithm, or None for lists made by another tool."""
        return None if self.kind == "lists" else algorithm_of(self.kind)

    @property
    def saw_valid(self) -> bool:
        """Tells whether anything about the model was chosen or learnt on `valid`."""
        algorithm = self.algorithm
        return bool(self.tuned) or (
            algorithm is not None
            and (algorithm.learns_from_valid or issubclass(algorithm.params, CompositeParams))
        )
