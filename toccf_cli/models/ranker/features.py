"""Lists the ranker's features in the order of their rows, each with its explanation for users.

Saved trees refer to features by row, so a change to this list needs a new kind of scorer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.kernels.candidates import highest_in_lists

GROUPS = ("trend", "taste", "sequence", "habit", "signals")


class Feature(NamedTuple):
    """Describes one feature. Its `group` is the one that feature importance counts it in."""

    name: str
    group: str  # empty if it is the same for all of a user's candidates
    explanation: str  # what `recommend --explain` says of it


def _features(group: str, explanation: str, *names: str) -> list[Feature]:
    return [Feature(name, group, explanation) for name in names]


# A number in a name is a half-life or a span, in periods, each of which is one horizon long.
# A "share" is the log of an item's share of the events, and a "rise" is a share minus the one at
# the next longer half-life. A visit is a user's events within a day or less. "Visits" is a share
# that damps large visits, and "newcomers" one that counts only users' first visits. "Idle" is the
# time since the last event, and "age" the time since the first. "Uptake" is the item's share of the
# visits since its first event.
ITEM_FEATURES = [
    *_features("trend", "popular right now", "share 1/16", "share 1/4", "share 1"),
    *_features("trend", "popular lately", "share 4", "share 16"),
    *_features("trend", "popular of old", "share"),
    *_features("trend", "gaining ground", "rise 1/16", "rise 1/4", "rise 1", "rise 4", "rise 16"),
    *_features("trend", "chosen in many visits", "visits 1/2", "visits 4", "visits 32"),
    *_features("trend", "chosen by newcomers", "newcomers 1", "newcomers 8", "newcomers"),
    *_features("trend", "popular for its time on offer", "uptake"),
    *_features("trend", "its time on offer", "item age"),
    *_features("trend", "popular right now", "item idle"),
    *_features("habit", "an item that people come back to", "repeat rate"),
]
USER_FEATURES = _features("", "", "length", "user idle", "user age", "last gap")

# A candidate's similarity to the history: each kind of co-occurrence under each of three
# weightings of the history, and EASE. The relative ones are divided by the user's highest.
_HISTORIES = {"whole": "the user's items", "last": "their last items", "visit": "their last visits"}
_COOCCURRENCES = {
    "together": "goes with",
    "next": "often follows",
    "same visit": "is chosen in one visit with",
    "recent": "has lately gone with",
}
SIMILARITY_FEATURES = [
    *(
        Feature(
            f"{kind} {weighting}",
            "taste" if weighting == "whole" and kind != "next" else "sequence",
            f"{verb} {history}",
        )
        for weighting, history in _HISTORIES.items()
        for kind, verb in _COOCCURRENCES.items()
    ),
    Feature("ease whole", "taste", "suits the user's taste"),
    Feature("ease recent", "taste", "suits the user's recent taste"),
]
RELATIVE_FEATURES = [
    feature._replace(name=f"relative {feature.name}") for feature in SIMILARITY_FEATURES
]
# These describe the user's earlier events with the candidate itself.
REPEAT_FEATURES = [
    *_features("habit", "the user chose it lately", "repeats 1", "repeats 4"),
    *_features("habit", "the user chooses it often", "repeats 16", "repeats"),
    *_features("habit", "the time since the user chose it", "repeats idle", "repeats age"),
    *_features("habit", "due again, by the user's rhythm", "repeats gap", "repeats due"),
    *_features("habit", "the user chooses it often", "repeats share"),
]
LAST_EVENT_FEATURES = _features(
    "trend",
    "popular at the user's last event",
    "at last event 1/4",
    "at last event 1",
    "at last event 6",
)
FEATURES = [
    *ITEM_FEATURES,
    *USER_FEATURES,
    *SIMILARITY_FEATURES,
    *RELATIVE_FEATURES,
    *REPEAT_FEATURES,
    *LAST_EVENT_FEATURES,
    Feature("popularity gap", "taste", "as well known as the user's items"),
]

# A log with signals adds the features below. "Seen" counts the user's signals with the candidate.
SEEN = "the user's signals"  # a placeholder, which explanations replace by what the user did
SEEN_FEATURES = _features(
    "signals",
    SEEN,
    *("seen 1/4", "seen 3/2", "seen 8", "events 3/2", "visits with it 8"),
    *("seen since target 3/2", "seen last", "seen", "seen recency"),
)
SIGNAL_FEATURES = [
    *SEEN_FEATURES,
    *_features("signals", "often follows what the user has seen", "follows", "follows recent"),
    *_features("signals", "much seen lately", "signals 1/4", "signals 1", "signals 4"),
    *_features("signals", "seen by many", "signal users"),
    *_features("signals", "often chosen once seen", "conversion"),
    *_features("", "", "user signals", "user events 1/4", "user events 3/2", "user events 8"),
]
# Each feature's row in the feature matrix, by name.
ROW = {feature.name: row for row, feature in enumerate([*FEATURES, *SIGNAL_FEATURES])}


def signal_features(kinds: Sequence[str] | None) -> list[Feature]:
    """Returns the features from signals, or none if `kinds` is None.

    `kinds` are the kinds of signal that also get features of their own.
    """
    if kinds is None:
        return []
    seen = (f"{kind} {half_life}" for kind in kinds for half_life in ("3/2", "8"))
    popular = (f"{kind} share" for kind in kinds)
    return [
        *SIGNAL_FEATURES,
        *_features("signals", SEEN, *seen),
        *_features("signals", "much seen lately", *popular),
    ]


def feature_layout(names: Sequence[str], kinds: Sequence[str] | None = None) -> list[Feature]:
    """Returns all features except those from a table of items.

    `names` are the further models that the ranker consults. Each adds its score, raw and relative
    to the best. `kinds` is as in `signal_features`.
    """
    added = (_features("taste", f"scored highly by {n}", n, f"relative {n}") for n in names)
    return [*FEATURES, *signal_features(kinds), *(feature for pair in added for feature in pair)]


def rows_of(features: Sequence[Feature]) -> slice:
    """Returns the rows of some features that lie next to each other."""
    return slice(ROW[features[0].name], ROW[features[-1].name] + 1)


def relative_to_best(values: Array, starts: Array) -> Array:
    """Divides each value by the largest absolute value among the same user's candidates.

    `values` has a column per candidate, and user u's columns begin at `starts[u]`.
    """
    largest = highest_in_lists(np.abs(np.atleast_2d(values), order="C"), starts)
    ratios: Array = values / np.maximum(largest, np.float32(1e-9))
    return ratios
