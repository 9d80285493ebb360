"""The fitted `ranker`: candidates in the forest's order, and then the rest by the trend."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.ranker.features import THEMES, with_components
from toccf_cli.models.ranker.forest import Forest
from toccf_cli.models.ranker.snapshot import BLOCK_USERS, Snapshot
from toccf_cli.models.scorers import Reasons
from toccf_cli.models.shortcuts import SharedScores, Shortlisted

FLOOR = -100.0  # of a candidate's score; every other item is below it
NO_CANDIDATE = "popular, to fill the list"


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranker(Snapshot):
    slopes: Array
    tested: Array
    thresholds: Array
    values: Array
    trend: Array  # float32, below 0; the order of the items that are not candidates
    part_names: Array  # text
    theme_shares: Array  # of the scores' spread, for each of THEMES
    note: str

    @property
    def forest(self) -> Forest:
        return Forest(self.slopes, self.tested, self.thresholds, self.values)

    @property
    def serves_histories(self) -> bool:  # type: ignore[override]
        return all(part.serves_histories for part in self.parts)

    @cached_property
    def _rest(self) -> Array:
        return self.trend + np.float32(FLOOR - 1)

    def _candidates(self, users: Histories, rows: Array) -> tuple[Array, Array, Array]:
        starts, items, features = self.shortlists(users, rows)
        return starts, items, np.maximum(self.forest.scores(features), np.float32(FLOOR))

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.tile(self._rest, (users.n_users, 1))
        for block in even_slices(users.n_users, BLOCK_USERS):
            own = np.arange(block.start, block.stop)
            starts, items, values = self._candidates(users.take(own), rows[block])
            scores[np.repeat(own, np.diff(starts)), items] = values
        return scores

    def _shortcut(self) -> Shortlisted:
        return Shortlisted(SharedScores(self._rest), Ranker._candidates, BLOCK_USERS)

    def reasons(self, user: Histories, row: int, items: Array) -> Reasons:
        """What each kind of feature adds, against the user's average candidate."""
        words, groups = self._wording
        starts, candidates, features = self.shortlists(user, np.array([row], np.int32))
        parts, bias = np.zeros((len(items), len(words))), self._rest[items].astype(np.float64)
        listed, places = np.nonzero(items[:, None] == candidates)
        if len(listed):
            parts[listed] = self.forest.credits(features, np.diff(starts))[:, places].T @ groups
            scores = np.maximum(self.forest.scores(features)[places], FLOOR)
            bias[listed] = scores - parts[listed].sum(axis=1)
        others = np.setdiff1d(np.arange(len(items)), listed)
        parts[others, -1] = np.exp(self.trend[items[others]])
        bias[others] -= parts[others, -1]
        return Reasons(words, parts, bias)

    @cached_property
    def _wording(self) -> tuple[Array, Array]:
        """The distinct words, and features x words with a 1 where a feature has them."""
        each = np.array([feature.words for feature in with_components(self.part_names.tolist())])
        words = np.array([*np.unique(each[each != ""]).tolist(), NO_CANDIDATE], object)
        return words, (each[:, None] == words).astype(np.float64)

    def similarities(self, item: int) -> Array:
        """How often the two are near each other in a user's history, as a cosine."""
        links = slice(self.link_starts[item], self.link_starts[item + 1])
        row = np.zeros(len(self.trend), np.float32)
        row[self.link_targets[links]] = self.link_strengths[links, 0]
        return row

    def remark(self) -> str:
        return self.note

    def feature_importance(self) -> dict[str, float]:
        return (
            dict(zip(THEMES, self.theme_shares.tolist(), strict=True))
            if self.theme_shares.any()
            else {}
        )

    def is_finite(self) -> bool:
        own = np.isfinite(self.slopes).all() and np.isfinite(self.values).all()
        return bool(own) and all(part.is_finite() for part in self.parts)
