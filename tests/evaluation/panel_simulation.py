"""Scores of recurring users in periods that differ. Run it for the rates in docs/protocol.md."""

import numpy as np

from toccf_cli.evaluation.statistics import LEVEL, Panel

TRUE_MEAN = 0.15 * 0.4


def draw(rng, users, periods, period_noise, independent=False):
    """A panel, and two equally good models, each of which suits some users and some periods."""
    activity, turnout = rng.beta(1, 3, users), rng.uniform(0.5, 1.5, (periods, 1))
    when, who = np.nonzero(rng.random((periods, users)) < activity * turnout)
    ease = np.where(rng.random(users) < 1 / 3, 0.35, 0.05)

    def scores():
        suits_user = rng.uniform(0.2, 1.8, users)
        suits_period = rng.lognormal(-(period_noise**2) / 2, period_noise, periods)
        hits = rng.random(len(who)) < (ease * suits_user)[who] * suits_period[when]
        return (hits * rng.beta(2, 3, len(who)))[None]

    panel = Panel(np.arange(len(who)), 0 * when) if independent else Panel(who, when)
    return panel, scores(), scores()


def rates(trials, *case, **options):
    """How often intervals cover the true mean, and tests reject equal models."""
    rng, covered, rejected = np.random.default_rng(3), 0, 0
    for _ in range(trials):
        panel, model, baseline = draw(rng, *case, **options)
        span = panel.interval(model)
        covered += bool(span) and span[0] <= TRUE_MEAN <= span[1]
        rejected += panel.paired_test(model, baseline).p < LEVEL
    return covered / trials, rejected / trials


if __name__ == "__main__":
    print("users, periods, period noise, cover, reject, and both with the pairs as independent")
    for case in [(1000, 4, 0.2), (1000, 12, 0), (1000, 12, 0.2), (1000, 26, 0.2), (100, 12, 0.2)]:
        found = (*rates(2000, *case), *rates(2000, *case, independent=True))
        print(*case, *(f"{rate:.1%}" for rate in found))
