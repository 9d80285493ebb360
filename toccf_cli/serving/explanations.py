"""Why each item was recommended: the history items or features that added most to its score."""

from collections.abc import Mapping

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.models.scorers import Scorer
from toccf_cli.serving.list_files import Columns

REASONS = 3  # history items named per recommendation


def can_explain(scorer: Scorer) -> bool:
    asked = Histories.empty(), -1, np.array([0])
    return bool(scorer.reasons(*asked) or scorer.contributions(*asked))


def explain(
    scorer: Scorer,
    users: Histories,
    rows: Array,
    lists: Array,
    labels: Mapping[str, Array],
) -> Columns:
    """A row per listed item. `labels` maps the ending of a column's name to a text per item."""
    count = int((lists >= 0).sum())
    reasons, shares = np.full((count, REASONS), -1), np.zeros((count, REASONS))
    rest, bias, done = np.zeros(count), np.zeros(count), 0
    for number, row in enumerate(rows.tolist()):
        user, listed = users.run(np.array([number])), lists[number][lists[number] >= 0]
        explained: tuple[Array, Array] | None
        if told := scorer.reasons(user, row, listed):
            explained, causes = (told.parts, told.bias), np.arange(len(told.words))
            labels = dict.fromkeys(labels, told.words)
        else:
            explained, causes = scorer.contributions(user, row, listed), user.items
        assert explained is not None
        parts, own = explained[0], slice(done, done + len(listed))
        order = np.argsort(-parts, axis=1, kind="stable")[:, :REASONS]
        largest = np.maximum(parts[np.arange(len(listed))[:, None], order], 0)
        reasons[own, : order.shape[1]] = np.where(largest > 0, causes[order], -1)
        shares[own, : order.shape[1]] = largest
        rest[own], bias[own] = parts.sum(axis=1) - largest.sum(axis=1), explained[1]
        done = own.stop

    columns = {}
    for place, items in enumerate(reasons.T):
        for ending, texts in labels.items():
            columns[f"because_{place + 1}{ending}"] = np.where(items >= 0, texts[items], "")
        columns[f"contribution_{place + 1}"] = shares[:, place].astype(np.float32)
    return columns | {"rest": rest.astype(np.float32), "bias": bias.astype(np.float32)}
