"""Puts a user's signals into words, such as "viewed it twice this week"."""

import re

import numpy as np

from toccf_cli.data.interactions import DAY, Array, Histories
from toccf_cli.data.signals import KIND

# Each key is a pattern for the name of a kind of event, in lower case and without punctuation.
VERBS = {
    "(page|product|item|detail)?view(ed)?(item|product|page)?|pv": "viewed it",
    "click(ed)?": "clicked it",
    "(addto)?(cart|basket)": "put it in the cart",
    "fav(ou?rite)?|(addto)?wishlist": "saved it",
    "like": "liked it",
    "play": "played it",
    "skip": "skipped it",
}
# Each entry is a limit on an event's age, and the words for an event that is younger.
SPANS = ((7 * DAY, " this week"), (30 * DAY, " this month"), (np.inf, " earlier"))
NAMED_KINDS = 2  # the most kinds of event that one description names


def describe_events(user: Histories, items: Array, kind_names: list[str], now: int) -> list[str]:
    """Says what one user has done with each item, the latest kinds of event first.

    `user` has their events of all kinds. An item that they have no event with gets "". Ages count
    back from `now`, or from the user's last event if that is later. `kind_names` has the name for
    each kind's code.
    """
    events = user.sequences
    kinds = events.columns.get(KIND, np.zeros(len(events.items), np.int8))
    ages = events.times.max(initial=now) - events.times
    texts = []
    for item in items:
        rows = np.flatnonzero(events.items == item)
        latest_first = list(dict.fromkeys(kinds[rows][::-1].tolist()))[:NAMED_KINDS]
        phrases = (_phrase(kind_names[k], ages[rows][kinds[rows] == k]) for k in latest_first)
        texts.append(", and ".join(phrases))
    return texts


def _phrase(kind: str, ages: Array) -> str:
    """Describes the events of one kind, counting those in the shortest of `SPANS` that has any."""
    span, when = next((span, when) for span, when in SPANS if ages.min() < span)
    count = int(np.count_nonzero(ages < span))
    how_often = {1: "once", 2: "twice"}.get(count, f"{count:,} times")
    if re.fullmatch(r"\d+(\.\d+)?", kind):  # the kind is a rating
        return f"gave it {kind}{when}" if count == 1 else f"gave it {kind} {how_often}{when}"
    bare_name = re.sub(r"[\W_]", "", kind.casefold())
    verbs = (verb for names, verb in VERBS.items() if re.fullmatch(names, bare_name))
    fallback = f"had the event {kind!r} with it" if kind else "chose it"
    return f"{next(verbs, fallback)} {how_often}{when}"
