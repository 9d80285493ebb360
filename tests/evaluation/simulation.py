"""Per-user scores with a known mean. Run it for the rates that docs/protocol.md gives."""

import numpy as np

from toccf_cli.evaluation.statistics import LEVEL, bootstrap_intervals, holm, paired_test

HIT_RATE = 0.15
TRUE_MEAN = HIT_RATE * 0.4


def draw_users(rng, users):
    """Each user's chance of a hit: most are hard to serve."""
    return np.where(rng.random(users) < 1 / 3, 0.35, 0.05)


def scores(rng, chances, seeds, seed_noise, gain=0.0):
    """Like NDCG@5: mostly 0. A seed scales every user's chance by 1 + `seed_noise` x normal."""
    quality = 1 + gain + seed_noise * rng.standard_normal((seeds, 1))
    shape = (seeds, len(chances))
    # Most users get much the same list from every seed.
    luck = np.where(rng.random(shape) < 0.7, rng.random(shape[1]), rng.random(shape))
    return (luck < chances * quality) * rng.beta(2, 3, shape[1])


def coverage_rate(trials, users, seeds, seed_noise):
    rng = np.random.default_rng(1)
    covered = 0
    for _ in range(trials // 100):
        cells = [scores(rng, draw_users(rng, users), seeds, seed_noise) for _ in range(100)]
        spans = bootstrap_intervals(cells)
        covered += sum(bool(span) and span[0] <= TRUE_MEAN <= span[1] for span in spans)
    return covered / trials


def rejection_rate(trials, users, seeds, seed_noise, gain=0.0, models=1, baseline_seeds=1):
    """How often any of `models` is called different from the baseline."""
    rng = np.random.default_rng(2)
    rejected = 0
    for _ in range(trials):
        chances = draw_users(rng, users)
        baseline = scores(rng, chances, baseline_seeds, seed_noise * (baseline_seeds > 1))
        others = (scores(rng, chances, seeds, seed_noise, gain) for _ in range(models))
        rejected += min(holm([paired_test(other, baseline).p for other in others])) < LEVEL
    return rejected / trials


if __name__ == "__main__":
    print("users, seeds, seed noise, intervals cover, tests reject")
    for case in [
        (28, 1, 0),
        (100, 1, 0),
        (2000, 1, 0),
        (2000, 3, 0),
        (2000, 3, 0.1),
        (2000, 3, 0.3),
        (2000, 5, 0.1),
        (2000, 10, 0.1),
        (2000, 1, 0.1),
    ]:
        print(*case, f"{coverage_rate(4000, *case):.1%}", f"{rejection_rate(4000, *case):.1%}")
