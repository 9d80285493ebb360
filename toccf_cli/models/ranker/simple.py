"""Simple models as slopes on the features: where learning starts, and what stands in for it."""

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import TaskKind
from toccf_cli.models.ranker.features import ROW
from toccf_cli.models.ranker.forest import Forest
from toccf_cli.models.ranker.lessons import Lesson

TREND = {"share 1": 0.2, "share 4": 0.2, "visits 4": 0.2, "visits 32": 0.2}
SIMPLE_MODELS = {
    "the user's own items": {"own 16": 10.0, "share": 0.01},
    "what follows the user's last items": {"next last": 10.0, "share": 0.01},
    "recent popularity": TREND,
    "popularity": {"share": 1.0},
    "item neighbours": {"together whole": 10.0, "share": 0.01},
}


def slopes_of(name: str, n_features: int) -> Array:
    slopes = np.zeros(n_features)
    for feature, slope in SIMPLE_MODELS[name].items():
        slopes[ROW[feature]] = slope
    return slopes


def starting_slopes(task_kind: TaskKind, n_features: int) -> Array:
    return slopes_of("popularity" if task_kind.last_out else "recent popularity", n_features)


def best_simple_model(
    lesson: Lesson | None, task_kind: TaskKind, n_features: int
) -> tuple[str, Forest]:
    """By the discounted gain on the lesson; without one, the first that suits the goal."""
    suits = (task_kind.keep_repeats, task_kind.next_event, not task_kind.last_out, True, True)
    names = [name for name, suitable in zip(SIMPLE_MODELS, suits, strict=True) if suitable]
    forests = {name: Forest.linear(slopes_of(name, n_features)) for name in names}

    def gain(name: str) -> float:
        if lesson is None:
            return 0
        firsts = np.repeat(np.cumsum(lesson.sizes) - lesson.sizes, lesson.sizes)
        order = np.lexsort((-forests[name].scores(lesson.features), firsts))
        return float((lesson.gains[order] / np.log2(np.arange(len(order)) - firsts + 2)).sum())

    best = max(names, key=gain)
    return best, forests[best]
