"""Not a test: the CPU time of the statistics on synthetic lists, for docs/protocol.md."""

import time

import numpy as np
from builders import random_interactions, task
from report.samples import manifest

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.ranked import Ranked

USERS, ITEMS, KS = 70_000, 500, (5, 10, 15)

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    train = random_interactions(0, users=3000, items=ITEMS, longest=150)
    truth = [set(row) for row in rng.integers(0, ITEMS, (USERS, 6)).tolist()]
    cold = rng.random(USERS) < 0.3
    held_out = task(train, truth, np.where(cold, -1, rng.integers(0, 3000, USERS)))
    for seeds in (1, 5):
        layers = dict.fromkeys(["pop", "trending", "icf-jaccard", "icf-cosine"], 1)
        layers |= dict.fromkeys(["bpr", "fism", "tsl"], seeds)
        models = [
            Ranked(name, name, rng.integers(0, ITEMS, (count, USERS, max(KS)), np.int32))
            for name, count in layers.items()
        ]
        mean_metrics(models[0].lists[0], held_out, KS)  # loads the kernel
        start = time.process_time()
        summary = Evaluation("x", manifest(), "test", held_out, models, KS).summary
        rows = [row for model in summary.models for row in summary.rows(model)]
        tests = summary.difference_rows()
        seconds = time.process_time() - start
        print(f"{seeds} seeds: {len(rows)} values and {len(tests)} tests in {seconds:.1f} s")
