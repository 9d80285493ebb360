"""Scores with a fitted SASRec. It uses NumPy, so only training needs PyTorch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import toccf_cli as toccf

Array = NDArray[Any]
Weights = dict[str, Array]

NORM_EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class Transformer(toccf.CustomScorer):
    """Holds a fitted SASRec, and the state from which its training can continue."""

    weights: Weights  # by name, as `first_weights` explains
    layers: int
    heads: int
    popularity: Array  # the scores of a user without events
    optimiser: dict[str, Any]  # what the next epoch continues from

    def scores(self, log: toccf.Log) -> Array:
        starts, items, _ = log.sequences()
        item_embeddings, longest = self.weights["items"], len(self.weights["places"])
        lengths = np.minimum(np.diff(starts), longest)
        # A user's padding depends on that user's length alone, and each user has separate matrix
        # products, so that no score depends on who else is in the block.
        widths = np.minimum(2 ** np.frexp(np.maximum(lengths, 4) - 1)[1], longest) * (lengths > 0)
        vectors = np.zeros((log.n_users, item_embeddings.shape[1]), np.float32)
        for width in np.unique(widths[widths > 0]):
            users = np.flatnonzero(widths == width)
            ends = starts[users + 1, None]
            entries = np.minimum(ends - lengths[users, None] + np.arange(width), ends - 1)
            vectors[users] = self.encode(items[entries], lengths[users] - 1)
        scores = toccf.dot_scores(vectors, item_embeddings)
        scores[lengths == 0] = self.popularity
        return scores

    def encode(self, items: Array, last: Array) -> Array:
        """Returns each row's output at its position `last`. Later positions are padding.

        `items` has a row of item codes for each user, in time order.
        """
        users, positions = np.arange(len(items)), np.arange(items.shape[1])
        states = self.weights["items"][items] + self.weights["places"][positions]
        states = self._norm(states, "input")
        query_positions = positions[None, :, None]
        for layer in range(self.layers):
            sources = states
            if layer == self.layers - 1:  # no later layer reads the other positions
                states, query_positions = states[users, last, None], last[:, None, None]
            mixed = self._attend(states, sources, positions <= query_positions, layer)
            states = self._norm(states + self._linear(mixed, f"{layer}.mix"), f"{layer}.attended")
            inner = np.maximum(self._linear(states, f"{layer}.widen"), 0)
            states = self._norm(states + self._linear(inner, f"{layer}.narrow"), f"{layer}.output")
        vectors: Array = states[:, 0]
        return vectors

    def _attend(self, states: Array, sources: Array, visible: Array, layer: int) -> Array:
        """Returns multi-head attention, with queries from `states` and the rest from `sources`."""

        def by_head(inputs: Array, name: str) -> Array:
            outputs = self._linear(inputs, f"{layer}.{name}")
            return outputs.reshape(*inputs.shape[:2], self.heads, -1).swapaxes(1, 2)

        queries, keys = by_head(states, "query"), by_head(sources, "key")
        logits = queries @ keys.swapaxes(2, 3) * keys.shape[3] ** -0.5
        logits = np.where(visible[:, None], logits, -np.inf)
        attention = np.exp(logits - logits.max(axis=3, keepdims=True))
        attention /= attention.sum(axis=3, keepdims=True)
        mixed: Array = attention @ by_head(sources, "value")
        return mixed.swapaxes(1, 2).reshape(states.shape)

    def _linear(self, states: Array, name: str) -> Array:
        outputs: Array = states @ self.weights[name].T + self.weights[f"{name}.bias"]
        return outputs

    def _norm(self, states: Array, name: str) -> Array:
        centred: Array = states - states.mean(axis=2, keepdims=True)
        centred /= np.sqrt(np.square(centred).mean(axis=2, keepdims=True) + NORM_EPSILON)
        centred *= self.weights[name]
        centred += self.weights[f"{name}.bias"]
        return centred


def first_weights(
    n_items: int, length: int, d: int, layers: int, rng: np.random.Generator
) -> Weights:
    """Returns the random weights that training starts from, for sequences of up to `length`."""
    # "places" is the position embedding, "mix" is attention's output projection, and "widen" and
    # "narrow" are the feed-forward layers. Saved models use these keys.
    shapes = {"items": (n_items, d), "places": (length, d)}
    weights = {name: rng.normal(0, 0.02, shape) for name, shape in shapes.items()}
    norms = ["input"]
    for layer in range(layers):
        norms += [f"{layer}.attended", f"{layer}.output"]
        shapes = dict.fromkeys(("query", "key", "value", "mix"), (d, d))
        for name, shape in (shapes | {"widen": (2 * d, d), "narrow": (d, 2 * d)}).items():
            weights[f"{layer}.{name}"] = rng.normal(0, 0.02, shape)
            weights[f"{layer}.{name}.bias"] = np.zeros(shape[0])
    for name in norms:
        weights |= {name: np.ones(d), f"{name}.bias": np.zeros(d)}
    return {name: array.astype(np.float32) for name, array in weights.items()}
