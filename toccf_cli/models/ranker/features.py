"""The features, in the order of their rows, each with its theme and its words for a reader.

Saved trees name features by row, so a change to this list needs a new kind of scorer.
"""

from collections.abc import Sequence
from typing import NamedTuple

THEMES = ("trend", "taste", "sequence", "habit")


class Feature(NamedTuple):
    name: str
    theme: str  # empty if it is the same for all of a user's candidates
    words: str


def _group(theme: str, words: str, *names: str) -> list[Feature]:
    return [Feature(name, theme, words) for name in names]


# A number in a name is a half-life or a span, in periods.
ITEM_FEATURES = [
    *_group("trend", "popular right now", "share 1/16", "share 1/4", "share 1"),
    *_group("trend", "popular lately", "share 4", "share 16"),
    *_group("trend", "popular of old", "share"),
    *_group("trend", "gaining ground", "rise 1/16", "rise 1/4", "rise 1", "rise 4", "rise 16"),
    *_group("trend", "chosen in many visits", "visits 1/2", "visits 4", "visits 32"),
    *_group("trend", "chosen by newcomers", "newcomers 1", "newcomers 8", "newcomers"),
    *_group("trend", "popular for its time on offer", "uptake"),
    *_group("trend", "its time on offer", "item age"),
    *_group("trend", "popular right now", "item idle"),
    *_group("habit", "an item that people come back to", "repeat rate"),
]
USER_FEATURES = _group("", "", "length", "user idle", "user age", "last gap")

_HISTORIES = {"whole": "the user's items", "last": "their last items", "visit": "their last visits"}
_LINKS = {
    "together": "goes with",
    "next": "often follows",
    "same visit": "is chosen in one visit with",
    "lately": "has lately gone with",
}
MATCH_FEATURES = [
    *(
        Feature(
            f"{kind} {way}",
            "taste" if way == "whole" and kind != "next" else "sequence",
            f"{verb} {history}",
        )
        for way, history in _HISTORIES.items()
        for kind, verb in _LINKS.items()
    ),
    Feature("regression whole", "taste", "suits the user's taste"),
    Feature("regression recent", "taste", "suits the user's recent taste"),
]
RELATIVE_FEATURES = [each._replace(name=f"relative {each.name}") for each in MATCH_FEATURES]
OWN_FEATURES = [
    *_group("habit", "the user chose it lately", "own 1", "own 4"),
    *_group("habit", "the user chooses it often", "own 16", "own"),
    *_group("habit", "the time since the user chose it", "own idle", "own age"),
    *_group("habit", "due again, by the user's rhythm", "own gap", "own due"),
    *_group("habit", "the user chooses it often", "own share"),
]
THEN_FEATURES = _group("trend", "popular at the user's last event", "then 1/4", "then 1", "then 6")
FEATURES = [
    *ITEM_FEATURES,
    *USER_FEATURES,
    *MATCH_FEATURES,
    *RELATIVE_FEATURES,
    *OWN_FEATURES,
    *THEN_FEATURES,
    Feature("mainstream", "taste", "as well known as the user's items"),
]
ROW = {feature.name: row for row, feature in enumerate(FEATURES)}


def with_components(names: Sequence[str]) -> list[Feature]:
    """A component adds two rows: its score, and that against the user's other candidates."""
    added = (_group("taste", f"scored highly by {n}", n, f"relative {n}") for n in names)
    return [*FEATURES, *(feature for pair in added for feature in pair)]


def rows_of(group: Sequence[Feature]) -> slice:
    return slice(ROW[group[0].name], ROW[group[-1].name] + 1)
