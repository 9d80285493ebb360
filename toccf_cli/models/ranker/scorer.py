"""The fitted `ranker` lists candidates in its forest's order, and then the rest by popularity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.ranker.features import GROUPS, SEEN, Feature, feature_layout
from toccf_cli.models.ranker.forest import Forest
from toccf_cli.models.ranker.snapshot import BLOCK_USERS, Snapshot
from toccf_cli.models.scorers import Reasons
from toccf_cli.models.shortcuts import SharedScores, Shortlisted, SparseRows
from toccf_cli.models.signal_words import describe_events

LOWEST_CANDIDATE_SCORE = -100.0  # every item that is not a candidate scores below this
# These explain a listed item that was no candidate, and one that the user has no event with.
NO_CANDIDATE = "popular, to fill the list"
UNSEEN = "new to the user"


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranker(Snapshot):
    """Holds the snapshot of all training events, and the forest that scores its candidates.

    The snapshot gives a history its candidates and their features. Its `parts` are the fitted
    components, which are further models that the ranker consults.
    """

    weights: Array  # this and the next three are the fields of `Forest`
    split_features: Array
    thresholds: Array
    values: Array
    trend: Array  # float32, at most 0; the popularity that orders the items that are not candidates
    part_names: Array  # text; the sources of further scores: those in `sessions.py`, then `parts`
    group_importance: Array  # each feature group's share in the scores, in the order of GROUPS
    note: str  # a remark on the fit, for the reader of a result table

    @property
    def forest(self) -> Forest:
        return Forest(self.weights, self.split_features, self.thresholds, self.values)

    @property
    def serves_histories(self) -> bool:  # type: ignore[override]
        """Tells whether it can score a user whom the fit never saw, from their history alone."""
        return all(part.serves_histories for part in self.parts)

    @cached_property
    def _fill_scores(self) -> Array:
        """Returns each item's score for when it is not a candidate, and only fills up a list."""
        return self.trend + np.float32(LOWEST_CANDIDATE_SCORE - 1)

    def _scored_candidates(self, users: Histories, rows: Array) -> tuple[Array, Array, Array]:
        """Returns where each user's candidates start, their items, and their scores."""
        starts, items, features = self.candidates(users, rows)
        return (
            starts,
            items,
            np.maximum(self.forest.scores(features), np.float32(LOWEST_CANDIDATE_SCORE)),
        )

    def scores(self, users: Histories, rows: Array) -> Array:
        """Returns users x items. `rows` has each user's row in training, or -1."""
        scores = np.tile(self._fill_scores, (users.n_users, 1))
        for block in even_slices(users.n_users, BLOCK_USERS):
            members = np.arange(block.start, block.stop)
            starts, items, values = self._scored_candidates(users.take(members), rows[block])
            scores[np.repeat(members, np.diff(starts)), items] = values
        return scores

    def _shortcut(self) -> Shortlisted:
        """Returns the same scores in a form that ranks without scoring the whole catalogue."""
        return Shortlisted(SharedScores(self._fill_scores), Ranker._scored_candidates, BLOCK_USERS)

    def reasons(self, user: Histories, row: int, items: Array) -> Reasons:
        """Splits scores by what each feature adds, against the user's average candidate."""
        words, word_of_feature = self._explanations
        starts, candidates, features = self.candidates(user, np.array([row], np.int32))
        parts = np.zeros((len(items), len(words)))
        bias = self._fill_scores[items].astype(np.float64)
        listed, columns = np.nonzero(items[:, None] == candidates)
        if len(listed):
            contributions = self.forest.contributions(features, np.diff(starts))
            parts[listed] = contributions[:, columns].T @ word_of_feature
            scores = np.maximum(self.forest.scores(features)[columns], LOWEST_CANDIDATE_SCORE)
            bias[listed] = scores - parts[listed].sum(axis=1)
        others = np.setdiff1d(np.arange(len(items)), listed)  # these get the reason NO_CANDIDATE
        parts[others, -1] = np.exp(self.trend[items[others]])
        bias[others] -= parts[others, -1]
        return self._with_events_named(Reasons(words, parts, bias), user, items)

    def _with_events_named(self, reasons: Reasons, user: Histories, items: Array) -> Reasons:
        """Replaces the generic reason SEEN by one per item, saying what the user did with it."""
        if not self.signals:
            return reasons
        names, now = self.signals["kind_names"].tolist(), int(self.signals["now"])
        texts = describe_events(user.with_signals, items, names, now)
        kept = reasons.words != SEEN
        words = np.array([*reasons.words[kept], *(text or UNSEEN for text in texts)], object)
        parts = np.hstack([reasons.parts[:, kept], np.diag(reasons.parts[:, ~kept][:, 0])])
        return Reasons(words, parts, reasons.bias)

    @property
    def _features(self) -> list[Feature]:
        from_table = [feature for table in self.table for feature in table.features]
        return feature_layout(self.part_names.tolist(), self.kinds) + from_table

    @cached_property
    def _explanations(self) -> tuple[Array, Array]:
        """Returns the distinct explanations, and a 0/1 matrix of features x explanations."""
        explanations = np.array([feature.explanation for feature in self._features])
        words = np.array(
            [*np.unique(explanations[explanations != ""]).tolist(), NO_CANDIDATE], object
        )
        return words, (explanations[:, None] == words).astype(np.float64)

    def similarities(self, item: int) -> Array:
        """Returns how often each item is near this one in a user's history, as a cosine."""
        entries = slice(self.neighbor_starts[item], self.neighbor_starts[item + 1])
        row = np.zeros(len(self.trend), np.float32)
        row[self.neighbors[entries]] = self.cooccurrences[entries, 0]
        return row

    def similarity_table(self) -> SparseRows:
        """Returns every item's `similarities`, as sparse rows that are quick to rank."""
        size, values = len(self.trend), np.ascontiguousarray(self.cooccurrences[:, 0], np.float32)
        starts = np.pad(self.neighbor_starts, (0, size + 1 - len(self.neighbor_starts)), "edge")
        return SparseRows(csr_array((values, self.neighbors, starts), (size, size)).__getitem__)

    def remark(self) -> str:
        return self.note

    def feature_importance(self) -> dict[str, float]:
        """Returns each feature group's share in the scores, or {} if no trees were fitted."""
        if not self.group_importance.any():
            return {}
        used = {feature.group for feature in self._features}
        shares = zip(GROUPS, self.group_importance.tolist(), strict=False)
        return {group: share for group, share in shares if group in used}

    def is_finite(self) -> bool:
        """Tells whether the forest and the components are free of NaN and infinities."""
        finite = np.isfinite(self.weights).all() and np.isfinite(self.values).all()
        return bool(finite) and all(part.is_finite() for part in self.parts)
