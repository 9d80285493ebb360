"""Supports scorer classes that a plugin defines. They are saved and sent as arrays alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array, issparse

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.models.plugins.event_log import Log, history_log, read_only
from toccf_cli.models.plugins.references import loading_advice, relative_reference
from toccf_cli.models.plugins.user_errors import user_code
from toccf_cli.models.scorers import Scorer

_SPARSE = ("data", "indices", "indptr", "shape")  # the attributes saved for a CSR matrix


class CustomScorer:
    """Subclass this for your own scorer, and name the subclass in `define_model(scorer=...)`.

    Its attributes are what is saved: numbers, text, None, NumPy arrays, SciPy sparse matrices,
    and dicts of these under text keys. It is rebuilt from them without a call to `__init__`.
    """

    # False if `scores` knows users only by their codes in `fit`, so cannot serve a new history.
    serves_histories: ClassVar[bool] = True

    def scores(self, log: Log) -> Array:
        """Returns a users x items array for the users of `log`, who may have no events."""
        raise NotImplementedError("a CustomScorer needs a method scores(self, log)")


class CodeNeeded(ToccfError):
    """Raised for a saved scorer whose plugin the user has not loaded."""


# Scorer classes by the hash of their plugin's source. Only loading a plugin adds one, so a stored
# file can never make code run.
CLASSES: dict[str, type[CustomScorer]] = {}


@dataclass(frozen=True, eq=False)
class PackedScorer(Scorer):
    """Holds a `CustomScorer`'s attributes as arrays, with the hash of the code that reads them."""

    kind: str  # the plugin's reference, such as FILE.py:NAME
    source: str  # the key in CLASSES
    n_items: int
    state: dict[str, Array] = field(default_factory=dict)  # the attributes, from `_pack`
    n_signal_items: int = 0  # items with only signals, whose codes start at `n_items`
    kind_names: Array = field(default_factory=lambda: np.array([""]))  # of the kinds of event

    def __post_init__(self) -> None:
        if self.source not in CLASSES:
            raise CodeNeeded(
                f"This fit scores with the code of {self.model} as it was when fitted; "
                f"{loading_advice(self.kind)}, or fit the model again."
            )

    @property
    def model(self) -> str:
        """The plugin's name in messages."""
        return relative_reference(self.kind)

    @property
    def serves_histories(self) -> bool:  # type: ignore[override]
        """Tells whether it can score a history that it was not fitted on."""
        return CLASSES[self.source].serves_histories

    def unpacked(self, writable: bool = False) -> CustomScorer:
        """Rebuilds the plugin's scorer, without calling its `__init__`."""
        scorer = object.__new__(CLASSES[self.source])
        state = {key: a.copy() if writable else read_only(a) for key, a in self.state.items()}
        for name, value in _unpack(state).items():
            object.__setattr__(scorer, name, value)  # it may be a frozen dataclass
        return scorer

    @cached_property
    def _scorer(self) -> CustomScorer:
        return self.unpacked()

    def __getstate__(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    @cached_property
    def _width(self) -> int:
        """How many items the plugin scores: those with targets, or those with signals as well."""
        widest = self.n_items + self.n_signal_items
        if not self.n_signal_items:
            return widest
        cold_scores = self._plugin_scores(Histories.empty(), np.array([-1], np.int32))
        return widest if cold_scores.shape == (1, widest) else self.n_items

    def _plugin_scores(self, users: Histories, rows: Array) -> Array:
        n_seen, scorer = self.n_items + self.n_signal_items, self._scorer
        with user_code(f"The scorer of {self.model}"):
            scores: Any = scorer.scores(
                history_log(users, rows, self.n_items, n_seen, self.kind_names)
            )
            return np.array(scores.toarray() if issparse(scores) else scores, np.float64, order="C")

    def scores(self, users: Histories, rows: Array) -> Array:
        shape = (users.n_users, self._width)
        if not users.n_users:
            return np.zeros(shape)
        scores = self._plugin_scores(users, rows)
        if scores.shape != shape:
            raise ToccfError(
                f"The scorer of {self.model} gave scores of shape {scores.shape}; return one row "
                f"for each of the log's users and one column for each item, here {shape}."
            )
        if not np.isfinite(scores).all():
            raise ToccfError(
                f"The scorer of {self.model} gave NaN or infinite scores; return finite ones, "
                "also for a user without events. toccf itself leaves out a user's own items."
            )
        return scores

    def is_finite(self) -> bool:
        # An infinity may be meant, as a limit or a mask; `scores` refuses any that gets through.
        return not any(np.isnan(a).any() for a in self.state.values() if a.dtype.kind == "f")


def pack(scorer: CustomScorer, kind: str, source: str, train: View) -> PackedScorer:
    """Turns a plugin's scorer into arrays that can be saved without pickle.

    `kind` is the plugin's reference, and `source` is the hash of its code.
    """
    slots = getattr(scorer, "__slots__", ())
    attributes = {name: getattr(scorer, name) for name in slots} | vars(scorer)
    state = dict(_pack(attributes, "", relative_reference(kind)))
    n_signal_items, kinds = train.full_view.n_items - train.n_items, train.kind_names.astype(str)
    return PackedScorer(kind, source, train.n_items, state, n_signal_items, kinds)


def _pack(values: Mapping[Any, Any], prefix: str, model: str) -> Iterator[tuple[str, Array]]:
    """Yields each value as an array named `path:form`. A dict's entries have paths `dict/key`."""
    for name, value in values.items():
        path = f"{prefix}{name}"
        if not isinstance(name, str) or "/" in name:
            raise ToccfError(
                f"The scorer of {model} has the key {name!r} in {prefix.rstrip('/')}, which "
                "cannot be saved; use text without a slash for keys."
            )
        if isinstance(value, dict):
            yield f"{path}:dict", np.zeros(0)
            yield from _pack(value, f"{path}/", model)
        elif value is None:
            yield f"{path}:none", np.zeros(0)
        elif issparse(value):
            matrix = csr_array(value)
            yield f"{path}:sparse", np.zeros(0)
            yield from ((f"{path}/{p}:array", np.array(getattr(matrix, p))) for p in _SPARSE)
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            yield f"{path}:array", np.array(value)
        elif isinstance(value, int | float | str):
            yield f"{path}:plain", np.array(value)
        else:
            raise ToccfError(
                f"The scorer of {model} has a {type(value).__name__} in {path}, which cannot be "
                "saved; keep numbers, text, NumPy arrays of numbers, sparse matrices and dicts."
            )


def _unpack(state: Mapping[str, Array], prefix: str = "") -> dict[str, Any]:
    """Reverses `_pack`."""
    values: dict[str, Any] = {}
    for key, array in state.items():
        name, _, form = key.removeprefix(prefix).rpartition(":")
        if not key.startswith(prefix) or "/" in name:
            continue
        if form == "dict":
            values[name] = _unpack(state, f"{prefix}{name}/")
        elif form == "sparse":
            *arrays, shape = (state[f"{prefix}{name}/{part}:array"].copy() for part in _SPARSE)
            values[name] = csr_array(tuple(arrays), shape=tuple(shape))
            # SciPy would otherwise sort it in place on first use, while other threads read it.
            values[name].sum_duplicates()
        elif form == "array":
            values[name] = array if array.ndim else array[()]
        else:
            values[name] = array.item() if form == "plain" else None
    return values
