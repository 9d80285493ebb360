"""Any model of the registry, fitted in one call."""

from itertools import islice

import numpy as np

from toccf_cli.models.base import Job
from toccf_cli.models.registry import MODELS

NOBODY = np.array([-1], np.int32)


def fit(name, train, seed=0, threads=1, **given):
    """Three epochs, unless `given` says otherwise."""
    model = MODELS[name]
    iterative = "T" in model.params.model_fields
    params = model.params(**{"T": 3} | given if iterative else given)
    epochs = model.fit([params], Job(train, seed, threads))
    return next(islice(epochs, params.T - 1 if iterative else 0, None)).scorer(0)


def all_scores(scorer, train):
    return scorer.scores(train, np.arange(train.n_users, dtype=np.int32))


def cold_scores(scorer, train):
    return scorer.scores(train.take(NOBODY), NOBODY)[0]
