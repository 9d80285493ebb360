"""Trains a RecBole model on the output of `toccf export`, and writes its lists for `test`.

It runs in RecBole's environment, and does not import toccf. scripts/recbole-round-trip calls it.
"""

import argparse
import csv
import sys
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch
import yaml
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import ModelType, get_model, get_trainer, init_seed

DEPTH = 100  # toccf removes the items that its own models could not list, so lists must be long


def build(model: str, file: Path, settings: dict[str, Any]) -> tuple[Any, Any]:
    """Returns a new model's trainer, and the loaders of its three parts."""
    config = Config(model=model, config_file_list=[str(file)], config_dict=settings)
    init_seed(config["seed"], config["reproducibility"])
    loaders = data_preparation(config, create_dataset(config))
    network = get_model(model)(config, loaders[0].dataset).to(config["device"])
    return get_trainer(config["MODEL_TYPE"], model)(config, network), loaders


def best_epoch(trainer: Any, train: Any, valid: Any) -> int:
    """Trains with early stopping, leaves the model as it was best on `valid`, and says when."""
    best: dict[str, Any] = {"score": -1.0}

    def note(epoch: int, score: float) -> None:
        if score > best["score"]:
            best.update(score=score, epoch=epoch + 1, state=deepcopy(trainer.model.state_dict()))

    trainer.fit(train, valid, verbose=False, saved=False, callback_fn=note)
    trainer.model.load_state_dict(best["state"])
    return int(best["epoch"])


def read_part(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@torch.no_grad()
def top_lists(
    trainer: Any, test: Any, rows: list[dict[str, str]], seen: dict[str, set[str]]
) -> Any:
    """Returns the best items' tokens for each list of the test file, without the user's `seen`."""
    dataset, lists = test.dataset, {}
    # A sequential model's loader has the rows of the file, and a general model's has its users.
    by_row = iter([row] for row in rows)
    by_user: dict[str, list[dict[str, str]]] = {}
    for row in rows:
        by_user.setdefault(row["user_id:token"], []).append(row)
    for interaction, _, *targets in test:
        # RecBole's own mask spares the targets, which a list must know nothing about.
        scores = trainer._full_sort_batch_eval((interaction, None, *targets))[1].cpu().numpy()
        users = dataset.id2token("user_id", interaction["user_id"].numpy())
        for user, theirs in zip(users, scores, strict=True):
            theirs[[dataset.token2id("item_id", item) for item in seen.get(user, ())]] = -np.inf
            best = np.argsort(-theirs, kind="stable")[:DEPTH]
            items = dataset.id2token("item_id", best[np.isfinite(theirs[best])])
            for row in next(by_row) if test.is_sequential else by_user[user]:
                assert row["user_id:token"] == user
                lists[row["list_id:token"]] = items
    return lists


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="RecBole's name for it, such as GRU4Rec")
    parser.add_argument("folder", type=Path, help="the --out of `toccf export`")
    parser.add_argument("out", type=Path, help="the CSV file of lists")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="RecBole's settings")
    given = parser.parse_args()
    del sys.argv[1:]  # RecBole would read them too

    is_sequential = get_model(given.model).type == ModelType.SEQUENTIAL
    file = given.folder / ("sequential.yaml" if is_sequential else "general.yaml")
    exported = yaml.safe_load(file.read_text("utf-8"))
    name, (train_part, valid_part, test_part) = exported["dataset"], exported["benchmark_filename"]

    def path(part: str) -> Path:
        return Path(given.folder, name, f"{name}.{part}.inter")

    settings = {"data_path": str(given.folder), "metrics": ["NDCG"], "topk": [10]}
    settings |= {"valid_metric": "NDCG@10", "show_progress": False}
    for key, _, value in (text.partition("=") for text in given.settings):
        settings[key] = yaml.safe_load(value)
    trainer, (train, valid, test) = build(given.model, file, settings)
    epochs = best_epoch(trainer, train, valid)
    if path(refit := train_part.replace("train", "refit")).exists():
        changes = {"benchmark_filename": [refit, valid_part, test_part], "epochs": epochs}
        trainer, (train, _, test) = build(given.model, file, settings | changes)
        trainer.fit(train, verbose=False, saved=False)
    score = trainer.evaluate(test, load_best_model=False)["ndcg@10"]
    print(f"RecBole's own NDCG@10 for {given.model}, after {epochs} epochs: {score:.4f}")

    seen: dict[str, set[str]] = {}
    if not yaml.safe_load((given.folder / "general.yaml").read_text("utf-8"))["repeatable"]:
        for row in read_part(path("train")) + read_part(path("valid")):
            if row["item_id:token"] in test.dataset.field2token_id["item_id"]:
                seen.setdefault(row["user_id:token"], set()).add(row["item_id:token"])
    with given.out.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["user", "rank", "item"])
        for user, items in top_lists(trainer, test, read_part(path(test_part)), seen).items():
            writer.writerows((unquote(user), n, unquote(item)) for n, item in enumerate(items, 1))


if __name__ == "__main__":
    main()
