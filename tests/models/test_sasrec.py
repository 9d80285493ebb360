"""SASRec, beyond the contract that every model keeps."""

import ast
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from builders import interactions, random_interactions
from commands import ROOT, SMALL_DEMO
from models.fitting import all_scores, fit
from numpy.testing import assert_allclose, assert_array_equal

import toccf_cli
from toccf_cli.models.sasrec import torch_training
from toccf_cli.models.sasrec.packing import batches

TRAIN = random_interactions(2, users=60, items=40, longest=25)
SMALL = {"d": 16, "length": 12, "batch": 64, "negatives": 20}


def test_it_uses_the_public_api_alone():
    used = set()
    for path in (ROOT / "toccf_cli/models/sasrec").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level
                if node.module.startswith("toccf_cli"):
                    assert node.module.startswith("toccf_cli.models.sasrec.")
            elif isinstance(node, ast.Import):
                ours = [(a.name, a.asname) for a in node.names if a.name.startswith("toccf_cli")]
                assert ours in ([], [("toccf_cli", "toccf")])
            elif isinstance(node, ast.Attribute):
                owner = getattr(node.value, "id", None)
                used |= {node.attr} if owner == "toccf" else set()
                assert owner == "self" or not node.attr.startswith("_")
    assert {"define_model", "CustomScorer"} <= used <= set(toccf_cli.__all__)


def test_every_event_but_a_first_is_a_target_once_with_its_own_past():
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.integers(1, 9, 400), 1, 21, 22, 70])
    targets, slots = Counter(), 0
    for batch in batches(starts, np.arange(starts[-1]), 20, 500, rng):  # an item is its entry
        real = batch.targets >= 0
        assert_array_equal(batch.targets[real], batch.items[real] + 1)
        for row, column in zip(*np.nonzero(real), strict=True):
            past = batch.items[row, column - batch.positions[row, column] : column + 1]
            assert (np.diff(past) == 1).all()
            assert not np.isin(past[1:], starts).any()
        targets.update(batch.targets[real].tolist())
        slots += real.size
    assert targets == Counter(set(range(starts[-1])) - set(starts.tolist()))
    assert slots < 1.05 * len(targets)


@pytest.mark.parametrize("layers", [1, 3])
def test_numpy_scores_as_pytorch_does_on_packed_rows(layers):
    scorer = fit("sasrec", TRAIN, layers=layers, gamma=0.03, **SMALL)
    weights = {name: torch.tensor(array) for name, array in scorer.unpacked().weights.items()}
    histories = [TRAIN.sequences.items[a:b][-12:] for a, b in pairwise(TRAIN.sequences.indptr)]
    items = torch.tensor(np.concatenate(histories)[None], dtype=torch.int64)
    places = torch.tensor(np.concatenate([np.arange(len(each)) for each in histories])[None])
    outputs = torch_training.forward(weights, items, places, layers, 2, lambda states: states)
    last = np.cumsum([len(each) for each in histories]) - 1
    assert_allclose(all_scores(scorer, TRAIN), outputs[0, last] @ weights["items"].T, atol=1e-4)


def test_a_sample_of_every_item_gives_the_full_cross_entropy():
    rng = np.random.default_rng(0)
    table, outputs = (torch.tensor(rng.normal(size=shape)) for shape in ((9, 4), (2, 3, 4)))
    targets = torch.tensor([[3, 3, -1], [0, 8, 5]])
    loss = torch_training._loss(table, outputs, targets, torch.tensor(rng.permutation(9)))
    logits = (outputs @ table.T).flatten(0, 1)
    full = torch.nn.functional.cross_entropy(logits, targets.flatten(), ignore_index=-1)
    assert loss.item() == pytest.approx(full.item())


def test_it_learns_an_order_that_the_last_item_alone_does_not_tell():
    def walk(start, step):
        return [(start + step * place) % 20 for place in range(6)]

    rows = [walk(start, step) for start in range(20) for step in (1, -1)] * 4
    train = interactions(rows, days=[list(range(6))] * len(rows))
    scorer = fit("sasrec", train, d=32, length=6, batch=100, dropout=0.1, gamma=0.01, T=30)
    asked = interactions([row[:4] for row in rows], days=[list(range(4))] * len(rows))
    assert np.mean(all_scores(scorer, asked).argmax(axis=1) == [row[4] for row in rows]) > 0.95


def test_fits_side_by_side_repeat_and_leave_pytorch_as_it_was():
    before = torch.get_rng_state(), torch.get_num_threads()
    alone = all_scores(fit("sasrec", TRAIN, **SMALL), TRAIN)
    with ThreadPoolExecutor(2) as pool:
        for scorer in pool.map(lambda _: fit("sasrec", TRAIN, **SMALL), range(2)):
            assert_array_equal(all_scores(scorer, TRAIN), alone)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


def test_only_fitting_it_needs_pytorch(toccf):
    toccf(f"{SMALL_DEMO} --split last-out")
    toccf("tune -m sasrec --set d=8 --values T=1,2")
    script = """
import sys
from toccf_cli.cli.main import toccf
for line in ("models", "train -m icf-cosine", "evaluate", "recommend -m sasrec --cold --evaluated"):
    toccf(line.split(), standalone_mode=False)
assert "torch" not in sys.modules
sys.modules["torch"] = None
toccf("train -m sasrec".split())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert "sasrec" in done.stdout
    assert done.stderr.splitlines()[-1].startswith("Error: sasrec needs the torch extra")
