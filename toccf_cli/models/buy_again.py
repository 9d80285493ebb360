"""`buy-again`: the user's own items by their number of events, and then popularity."""

from toccf_cli.models.base import Algorithm, Job, Params, closed_form
from toccf_cli.models.scorers import OwnCounts


class BuyAgainParams(Params):
    """None."""


def solve(params: BuyAgainParams, job: Job) -> OwnCounts:
    return OwnCounts(job.train.item_users / (job.train.n_users + 1))


MODEL = Algorithm(BuyAgainParams, closed_form(solve), quick=True, for_repeats=True)
