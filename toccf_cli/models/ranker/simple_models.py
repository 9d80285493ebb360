"""Defines simple models as linear weights on the ranker's features.

Learning starts from one of them. If there is too little to learn from, the ranker uses the best of
them in place of trees. `features.py` explains the features' names. A `signals` argument tells
whether the features include those from signals.
"""

from collections.abc import Mapping

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import TaskKind
from toccf_cli.models.base import Job
from toccf_cli.models.ranker.features import ROW
from toccf_cli.models.ranker.forest import Forest, fit_linear_weights
from toccf_cli.models.ranker.training_sets import TrainingSet

FOLDS = 4
STANDARD_ERRORS = 2  # a lead in DCG of this many is taken to be real

# This breaks ties by an item's number of users, as log(events) - log(events per user) = log(users).
_BY_USERS = {"share": 0.01, "repeat rate": -0.01}
SEEN_MODEL = "what the user has seen lately"  # only for a log with signals
SIMPLE_MODELS = {
    SEEN_MODEL: {"events 3/2": 10.0, "seen 8": 0.01, "share 1": 0.01},
    "the user's own items": {"repeats 16": 10.0, **_BY_USERS},
    "the user's recent items": {"repeats 4": 10.0, **_BY_USERS},
    "what follows the user's last items": {"next last": 10.0, "share": 0.01},
    "recent popularity": {"share 1": 0.2, "share 4": 0.2, "visits 4": 0.2, "visits 32": 0.2},
    "popularity": {"share": 1.0},
    "item neighbours": {"together whole": 10.0, "share": 0.01},
}
POPULARITY_MODELS = ("recent popularity", "popularity")
SEEN_PRIOR = {"events 3/2": 0.7, "seen 8": 0.2}


def _weights_of(model: Mapping[str, float], n_features: int) -> Array:
    weights = np.zeros(n_features)
    for feature, weight in model.items():
        weights[ROW[feature]] = weight
    return weights


def prior_weights(task_kind: TaskKind, n_features: int) -> Array:
    """Returns the linear weights that learning starts from, and that its penalty pulls towards."""
    name = "popularity" if task_kind.last_out else "recent popularity"
    return _weights_of(SIMPLE_MODELS[name], n_features)


def prior_for(examples: TrainingSet, task_kind: TaskKind, signals: bool) -> Array:
    """Returns `prior_weights`, mixed with what the user has seen if that ranks the examples better.

    Signals do not help on every log: a view predicts a purchase, but a low rating rules out a high
    one.
    """
    prior = prior_weights(task_kind, len(examples.features))
    if not signals:
        return prior
    mixed = prior / 2 + _weights_of(SEEN_PRIOR, len(prior))
    return max(prior, mixed, key=lambda weights: _dcg(Forest.linear(weights), examples).sum())


def best_simple_model(
    examples: TrainingSet | None, task_kind: TaskKind, n_features: int, signals: bool = False
) -> tuple[str, Forest]:
    """Returns the name and the scorer of the simple model that ranks the examples best.

    Without examples, it returns the first model that suits the kind of task.
    """
    suits = {
        SEEN_MODEL: signals,
        "the user's own items": task_kind.keep_repeats,
        "the user's recent items": task_kind.keep_repeats,
        "what follows the user's last items": task_kind.next_event,
        "recent popularity": not task_kind.last_out,
    }
    forests = {
        name: Forest.linear(_weights_of(model, n_features))
        for name, model in SIMPLE_MODELS.items()
        if suits.get(name, True)
    }

    def total_dcg(name: str) -> float:
        return 0 if examples is None else float(_dcg(forests[name], examples).sum())

    best = max(forests, key=total_dcg)
    return best, forests[best]


def is_worth_learning(examples: TrainingSet, job: Job, signals: bool = False) -> bool:
    """Tells whether to learn from the examples, or to stay with the best simple model.

    If that model is popularity, learning goes ahead unless it is clearly worse, because it starts
    from popularity and stays close to it. The same holds for SEEN_MODEL, whose weights a few users
    suffice to learn. Any other model must be clearly beaten, since learning may end far from it.

    Only the linear score is cross-validated, which costs a small part of what the trees do. The
    lists are in the order of their cuts, so each fold is a run of neighbouring periods.
    """
    n_lists, n_features = len(examples.sizes), len(examples.features)
    if n_lists < FOLDS:
        return False
    prior = prior_weights(job.task_kind, n_features)
    name, simple_model = best_simple_model(examples, job.task_kind, n_features, signals)
    leads = -_dcg(simple_model, examples)  # becomes each list's learnt DCG minus the simple model's
    for fold in range(FOLDS):
        held_out = np.arange(n_lists) * FOLDS // n_lists == fold
        weights = fit_linear_weights(examples.select(~held_out), prior, job)
        leads[held_out] += _dcg(Forest.linear(weights), examples.select(held_out))
    margin = STANDARD_ERRORS * np.sqrt(np.square(leads).sum())
    return bool(leads.sum() > (-margin if name in (*POPULARITY_MODELS, SEEN_MODEL) else margin))


def _dcg(forest: Forest, examples: TrainingSet) -> Array:
    """Returns each list's discounted gain when the forest orders it."""
    lists = np.repeat(np.arange(len(examples.sizes)), examples.sizes)
    order = np.lexsort((-forest.scores(examples.features), lists))
    ranks = np.arange(len(order)) - examples.starts[lists]
    return np.bincount(lists, examples.gains[order] / np.log2(ranks + 2))
