import csv
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pytest
import pytrec_eval
from report.samples import held_out, ranked

from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.outside import from_outside
from toccf_cli.report.exports import write_lists, write_qrels, write_trec_run

ODD_IDS = ["007", "7", "NA", "9007199254740993", "Müller", "=1+1", "'=1+1", 'a,"b"', "a%20b"]
SPACED_IDS = [*ODD_IDS, "a b", "a\tb", "a\nb", "a\N{NO-BREAK SPACE}b"]


def sample(ids):
    """Users and items whose first IDs are `ids`, and lists of every length from 0."""

    def renamed(part):
        users, items = ([*ids, *old[len(ids) :]] for old in (part.user_ids, part.item_ids))
        return replace(part, user_ids=np.array(users, object), item_ids=np.array(items, object))

    task = held_out()
    task = replace(task, train=renamed(task.train), truth=renamed(task.truth), keep_repeats=True)
    model = ranked("my model", task, 0.3)
    model.lists[0, np.arange(15) >= np.arange(300)[:, None] % 20] = -1
    return model, task


@pytest.mark.parametrize("ids", [ODD_IDS, SPACED_IDS])
@pytest.mark.parametrize("k", [1, 5, 15])
def test_trec_eval_gives_the_same_metrics_from_the_files(tmp_path, ids, k):
    model, task = sample(ids)
    write_trec_run(tmp_path / "run", model.name, model.lists[0], task)
    write_qrels(tmp_path / "qrels", task)
    qrels = pytrec_eval.parse_qrel((tmp_path / "qrels").read_text("utf-8").splitlines())
    lines = (tmp_path / "run").read_text("utf-8").splitlines()
    run = pytrec_eval.parse_run(lines)
    top_k = pytrec_eval.parse_run(line for line in lines if int(line.split()[3]) <= k)

    ours = mean_metrics(model.lists[0], task, [k])
    cut = {
        "precision": "P",
        "recall": "recall",
        "ndcg": "ndcg_cut",
        "map": "map_cut",
        "1-call": "success",
    }
    cases = [(metric, f"{name}.{k}", run) for metric, name in cut.items()]
    for metric, name, listed in [*cases, ("mrr", "recip_rank", top_k)]:
        by_user = pytrec_eval.RelevanceEvaluator(qrels, {name}).evaluate(listed)
        total = sum(scores[name.replace(".", "_")] for scores in by_user.values())
        assert ours[f"{metric}@{k}"] == pytest.approx(total / len(qrels), abs=1e-9)


@pytest.mark.parametrize(
    ("ids", "name", "tag", "decode"),
    [
        (ODD_IDS, "my model", "my%20model", str),
        (ODD_IDS, "top-pct", "top%2Dpct", str),
        (SPACED_IDS, "tsl", "tsl-pct", unquote),
    ],
)
def test_the_runs_tag_says_whether_ids_are_encoded(tmp_path, ids, name, tag, decode):
    model, task = sample(ids)
    write_trec_run(tmp_path / "run", name, model.lists[0], task)
    rows = [line.split() for line in (tmp_path / "run").read_text("utf-8").splitlines()]
    assert {row[5] for row in rows} == {tag}
    assert {decode(row[2]) for row in rows} == set(task.train.item_ids)


@pytest.mark.parametrize("raw", [False, True])
def test_written_lists_read_back_the_same(tmp_path, raw):
    model, task = sample(SPACED_IDS)
    write_lists(tmp_path / "lists.csv", model.lists[0], task, raw)
    with (tmp_path / "lists.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    users, ranks, items = np.array(rows, object).T
    assert header == ["user", "rank", "item"]
    assert ranks[:3].tolist() == ["1", "1", "2"]
    assert ("=1+1" in items) == raw
    assert (from_outside("again", users, items, task, 15).lists == model.lists).all()
