"""The outside rival: implicit's ALS, tuned on `valid`, with popularity for cold users."""

import csv
from itertools import product
from pathlib import Path

import duckdb
import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import toccf_cli

NAME = "implicit-als"
GRID = {"factors": [16, 64], "regularization": [1, 10, 100], "alpha": [1, 4, 16]}
DEPTH = 15


def write_lists(path: Path, data: Path, parts: list[str], on: str, setting: dict) -> None:
    """Fits ALS on some parts, and writes its lists for the users of another."""
    pairs = duckdb.read_parquet([str(data / f"{part}.parquet") for part in parts]).fetchnumpy()
    users, rows = np.unique(pairs["user"], return_inverse=True)
    items, columns = np.unique(pairs["item"], return_inverse=True)
    matrix = csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(**setting, random_state=0)
        model.fit(matrix, show_progress=False)
        best, _ = model.recommend(np.arange(len(users)), matrix, N=DEPTH)
    lists = dict(zip(users, items[best], strict=True))
    popular = items[np.argsort(-np.bincount(columns), kind="stable")[:DEPTH]]
    wanted = np.unique(duckdb.read_parquet(str(data / f"{on}.parquet")).fetchnumpy()["user"])
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["user", "rank", "item"])
        for user in wanted:
            writer.writerows((user, n, item) for n, item in enumerate(lists.get(user, popular), 1))


def tuned_test_lists(workdir: Path, dataset: str, refit: bool) -> Path:
    """Chooses a setting on `valid`, and returns the file of its lists for `test`."""
    data, path = workdir / dataset / "data", workdir / f"{dataset}-{NAME}.csv"

    def valid_ndcg(setting: dict) -> float:
        write_lists(path, data, ["train"], "valid", setting)
        rows = toccf_cli.evaluate(
            NAME, k=5, on="valid", lists={NAME: path}, dataset=dataset, workdir=workdir
        )
        return next(r["value"] for r in rows if (r["group"], r["metric"]) == ("all", "ndcg"))

    settings = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]
    parts = ["train", "valid"] if refit else ["train"]
    write_lists(path, data, parts, "test", max(settings, key=valid_ndcg))
    return path
