"""Explains each recommendation by the history items or features that added most to its score."""

from collections.abc import Mapping

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.models.scorers import Scorer
from toccf_cli.serving.list_files import Columns

REASONS = 3  # history items or features named per recommendation


def can_explain(scorer: Scorer) -> bool:
    """Tells whether the scorer can split its scores by feature or by history item."""
    probe = Histories.empty(), -1, np.array([0])  # an unknown user's history and row, and one item
    return bool(scorer.reasons(*probe) or scorer.contributions(*probe))


def explain(
    scorer: Scorer,
    users: Histories,
    rows: Array,
    lists: Array,
    labels: Mapping[str, Array],
) -> Columns:
    """Returns the columns of the explanations, with a row for each listed item.

    Each score is split into its largest contributions, the `rest` of them, and a `bias`.

    `rows` has each user's row in the training data, or -1, and `lists` is padded with -1. `labels`
    maps the ending of a column's name, such as `_title`, to a text for each item.
    """
    count = int((lists >= 0).sum())
    reasons = {ending: np.full((count, REASONS), "", object) for ending in labels}
    contributions = np.zeros((count, REASONS))
    rest, bias, start = np.zeros(count), np.zeros(count), 0
    for number, row in enumerate(rows.tolist()):
        user, listed = users.take_contiguous(np.array([number])), lists[number][lists[number] >= 0]
        explained: tuple[Array, Array] | None  # listed items x causes, and each item's bias
        if features := scorer.reasons(user, row, listed):
            explained = features.parts, features.bias
            causes = dict.fromkeys(labels, features.words)
        else:
            explained, items = scorer.contributions(user, row, listed), scorer.history_items(user)
            causes = {ending: texts[items] for ending, texts in labels.items()}
        assert explained is not None
        parts, span = explained[0], slice(start, start + len(listed))
        order = np.argsort(-parts, axis=1, kind="stable")[:, :REASONS]
        largest = np.maximum(parts[np.arange(len(listed))[:, None], order], 0)
        for ending, texts in causes.items():
            reasons[ending][span, : order.shape[1]] = np.where(largest > 0, texts[order], "")
        contributions[span, : order.shape[1]] = largest
        rest[span], bias[span] = parts.sum(axis=1) - largest.sum(axis=1), explained[1]
        start = span.stop

    columns = {}
    for place in range(REASONS):
        for ending, texts in reasons.items():
            columns[f"because_{place + 1}{ending}"] = texts[:, place]
        columns[f"contribution_{place + 1}"] = contributions[:, place].astype(np.float32)
    return columns | {"rest": rest.astype(np.float32), "bias": bias.astype(np.float32)}
