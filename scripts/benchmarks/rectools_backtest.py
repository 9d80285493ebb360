"""RecTools' side of the `backtest` suite: EVENTS.npz FOLDS THREADS. It prints seconds and NDCG@5.

It runs in an environment of its own, since RecTools needs an older NumPy than toccf.
"""

import json
import sys
import time
from datetime import timedelta

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from rectools.dataset import Dataset
from rectools.metrics import NDCG
from rectools.model_selection import TimeRangeSplitter, cross_validate
from rectools.models import ImplicitALSWrapperModel, ImplicitItemKNNWrapperModel, PopularModel


def main(path: str, folds: int, threads: int) -> None:
    """Runs the backtest, and prints its time and its NDCG as JSON."""
    events = np.load(path)
    frame = pd.DataFrame({"user_id": events["users"], "item_id": events["items"], "weight": 1.0})
    frame["datetime"] = pd.to_datetime(events["times"], unit="us")
    dataset = Dataset.construct(frame)
    als = AlternatingLeastSquares(
        64, regularization=30.0, alpha=4.0, iterations=15, num_threads=threads, random_state=0
    )
    models = {
        "trending": PopularModel(period=timedelta(days=30)),
        "knn": ImplicitItemKNNWrapperModel(CosineRecommender(K=20, num_threads=threads)),
        "als": ImplicitALSWrapperModel(als),
    }
    metrics = {"ndcg": NDCG(5, divide_by_achievable=True)}
    started = time.perf_counter()
    found = cross_validate(dataset, TimeRangeSplitter("7D", folds), metrics, models, 15, True)
    seconds = time.perf_counter() - started
    means = pd.DataFrame(found["metrics"]).groupby("model", sort=False)["ndcg"].mean()
    print(json.dumps({"seconds": seconds, "ndcg": means.tolist()}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
