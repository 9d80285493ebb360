"""Synthetic evaluations whose winners are known."""

import json
from dataclasses import replace

import numpy as np
from builders import random_interactions, task

from toccf_cli.data.manifest import Manifest
from toccf_cli.evaluation.backtest import Backtest, Fitted, ScoredPeriod
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.models.registry import MODELS

HOSTILE = [
    "<script>document.title='run'</script>",
    "a_b & 50%",
    "$x",
    r"$\frac{$ \end{table*}",
    "=1+1",
    "a|b",
    "[x]*y*",
    "Müller 模型",
]


def manifest(**changes):
    part = {"pairs": 1200, "events": 1200, "users": 300, "items": 30}
    part |= {"first": "2022-01-01T00:00:00Z", "last": "2022-04-01T00:00:00Z"}
    fields = {
        "source": "shop",
        "source_hash": "0",
        "options": {"split": "paper"},
        "synthetic": False,
        "fingerprint": "f00d",
        "has_valid": True,
        "refits": False,
        "paper": None,
        "users": 1500,
        "items": 30,
        "parts": {"train": part | {"pairs": 3600}, "valid": part, "test": part | {"pairs": 1201}},
        "steps": [{"reason": "read", "dropped": 0, "left": 6001}],
        "density": 0.1,
        "tied_at_cut": 0,
        "inferred": [],
        "warnings": [],
        "timeline": {
            "edges": [f"2022-0{month}-01T00:00:00Z" for month in (1, 2, 3)],
            "counts": {"train": [3600, 0], "valid": [0, 1200], "test": [0, 1201]},
        },
    }
    return Manifest.model_validate_json(json.dumps(fields | changes))


def held_out(warm=40, cold=260):
    rng = np.random.default_rng(0)
    truth = [set(rng.choice(33, rng.integers(1, 8)).tolist()) for _ in range(warm + cold)]
    days = [rng.uniform(100, 160, len(items)).tolist() for items in truth]
    return task(
        random_interactions(0, users=max(warm, 5)), truth, [*range(warm), *[-1] * cold], days=days
    )


def ranked(name, held_out, skill, seeds=0, **fields):
    """Lists that put each held-out item first with probability `skill`; equal skills tie."""
    rng = np.random.default_rng(round(1000 * skill))
    truth = held_out.truth
    scores = rng.random((max(seeds, 1), truth.n_users, truth.n_items))
    scores[:, truth.entry_rows(), truth.items] += (
        rng.random((len(scores), len(truth.items))) < skill
    )
    lists = np.argsort(-scores[:, :, : held_out.train.n_items])[:, :, :15].astype(np.int32)
    kind = name if name in MODELS else "icf-cosine"
    return replace(Ranked(name, kind, lists, seeds=tuple(range(seeds))), **fields)


def compare(models, held_out, dataset="shop", split="test", baseline=None, metrics=(), **changes):
    return Evaluation(
        dataset, manifest(**changes), split, held_out, models, (5, 10), metrics, baseline
    )


def by_skill(skills, **options):
    users = held_out()
    return compare([ranked(name, users, skill) for name, skill in skills.items()], users, **options)


def standard(seeds=1, **options):
    """pop is far below trending, bpr level with it, and tsl far above."""
    users = held_out()
    tuned = {"seeds": seeds, "tuned": ("alpha", "T")}
    models = [
        ranked("pop", users, 0),
        ranked("trending", users, 0.2, params={"half_life": 27.0}, tuned=("half_life",)),
        ranked("bpr", users, 0.201, params={"alpha": 0.001, "T": 1000, "d": 20}, **tuned),
        ranked("tsl", users, 0.5, params={"alpha": 0.1, "T": 100, "d": 20}, **tuned),
    ]
    return compare(models, users, **options)


def hostile():
    users = held_out()
    models = [
        ranked(name, users, place / 10, 2, params={name: name}, tuned=(name,), remark=name)
        for place, name in enumerate(HOSTILE)
    ]
    return compare(
        models, users, "../<b>a_b & $5", baseline=HOSTILE[0], warnings=HOSTILE, inferred=HOSTILE
    )


def folds(*evaluations):
    """A backtest without a horizon, with a month for each evaluation."""
    periods = [
        ScoredPeriod(
            *(f"2022-{number:02}-01T00:00:00+00:00" for number in (month, month + 1)),
            {model.name: Fitted(model.params, list(model.seeds), "") for model in one.models},
            one.summary,
        )
        for month, one in enumerate(evaluations, 1)
    ]
    return Backtest(evaluations[0].label, "", periods)


def trial(model, value, status="ok", best=False, **params):
    row = {"model": model, "params": params, "metric": "ndcg", "k": 5}
    return row | {"value": value, "status": status, "best": best}
