"""`pop` scores an item by its number of training users."""

import numpy as np

from toccf_cli.models.base import Algorithm, Job, Params, closed_form
from toccf_cli.models.scorers import Popularity


class PopParams(Params):
    """`pop` has no parameters."""


def solve(params: PopParams, job: Job) -> Popularity:
    return Popularity(job.train.item_users.astype(np.float64))


MODEL = Algorithm(PopParams, closed_form(solve), quick=True)
