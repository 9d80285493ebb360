"""A fitted blend sums its parts' scores, with one set of weights for cold users and one for warm.

A part's term is its score after rescaling. A popularity count enters as its logarithm, so opposite
weights on two half-lives measure an item's momentum. Any other score enters as a z-score across the
items for each user, damped in the tails.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.models.scorers import Popularity, Scorer
from toccf_cli.models.shortcuts import SimilarityTable

# Saved weights depend on this prior and on `_centre`, so changing either needs a new scorer class.
COUNT_PRIOR = 3.0  # added to each count, so that the ratio of two tiny ones means little


@dataclass(frozen=True, eq=False)
class Blend(Scorer):
    """Scores as the weighted sum of its parts' terms."""

    parts: tuple[Scorer, ...]
    cold_weights: Array
    warm_weights: Array

    @property
    def serves_histories(self) -> bool:  # type: ignore[override]
        """Tells whether it can score a history that it was not fitted on."""
        return all(part.serves_histories for _, part in self._personalised_parts)

    @cached_property
    def _personalised_parts(self) -> list[tuple[np.float32, Scorer]]:
        """The parts whose scores depend on the user, each with its weight for warm users."""
        weighted = zip(self.warm_weights.astype(np.float32), self.parts, strict=True)
        return [(w, part) for w, part in weighted if w and not isinstance(part, Popularity)]

    @cached_property
    def _shared_scores(self) -> Array:
        """The scores that are the same for all: row 0 for cold users, and row 1 for warm users.

        Row 1 covers only the popularity parts, so `scores` adds the personalised ones to it.
        """
        part_terms = [term(part, Histories.empty(), np.array([-1]))[0] for part in self.parts]
        # The blend lists only the items that all its parts score.
        terms = np.array([row[: min(map(len, part_terms))] for row in part_terms])
        is_popularity = [isinstance(part, Popularity) for part in self.parts]
        weights = np.array([self.cold_weights, self.warm_weights * is_popularity])
        shared: Array = (weights[:, :, None] * terms).sum(axis=1).astype(np.float32)
        return shared

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.tile(self._shared_scores[1], (users.n_users, 1))
        for weight, part in self._personalised_parts:
            scores += weight * term(part, users, rows)[:, : scores.shape[1]]
        scores[users.lengths == 0] = self._shared_scores[0]
        return scores

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array]:
        """Splits the scores of `items` into a share for each history item, and a bias.

        The shares sum the parts' contributions, each scaled as its score was. The bias is the rest.
        """
        rows, shares = np.array([row]), np.zeros((len(items), len(user.items)))
        for weight, part in self._personalised_parts:
            if explained := part.contributions(user, row, items):
                _, factors = _centre(part.scores(user, rows))
                target_columns = np.searchsorted(part.history_items(user), user.items)
                shares += weight * factors[0, items, None] * explained[0][:, target_columns]
        return shares, self.scores(user, rows)[0, items] - shares.sum(axis=1)

    def similarities(self, item: int) -> Array | None:
        """Returns the similarities of the personalised part that has the highest weight."""
        if not self._personalised_parts:
            return None
        row = max(self._personalised_parts, key=lambda entry: entry[0])[1].similarities(item)
        return None if row is None else row[: self._shared_scores.shape[1]]

    def similarity_table(self) -> SimilarityTable | None:
        """Returns the same similarities as `similarities`, for many items at once."""
        if not self._personalised_parts:
            return None
        return max(self._personalised_parts, key=lambda entry: entry[0])[1].similarity_table()

    def is_finite(self) -> bool:
        return all(part.is_finite() for part in self.parts)


def term(part: Scorer, users: Histories, rows: Array) -> Array:
    """Returns a part's users x items scores, rescaled for the blend but in the same order.

    `rows` has each user's row in training, or -1.
    """
    if isinstance(part, Popularity):
        counts = part.bias - min(part.bias.min(), 0)  # a plugin's scores may go below 0
        logs = np.log1p(counts / COUNT_PRIOR).astype(np.float32)
        return np.broadcast_to(logs, (users.n_users, len(logs)))
    centred, factors = _centre(part.scores(users, rows))
    centred *= factors
    return centred


def _centre(scores: Array) -> tuple[Array, Array]:
    """Returns the centred scores, and the factors that turn those into z / sqrt(1 + |z|)."""
    centred = (scores - scores.mean(axis=1, keepdims=True)).astype(np.float32, copy=False)
    spread = np.sqrt(np.square(centred).mean(axis=1, keepdims=True))
    spread[spread == 0] = 1
    factors = np.abs(centred)
    factors += spread
    np.sqrt(factors, out=factors)
    return centred, np.divide(1 / np.sqrt(spread), factors, out=factors)
