from math import log2

import numpy as np
import pytest
from builders import interactions, random_interactions, task

from toccf_cli.evaluation.metrics import METRICS, TopK, mean_metrics, with_standard
from toccf_cli.report.figures import found_pairs


def one_user(listed, truth, k):
    train = interactions([[0, 1], [0, 2], [0, 3], [0, 1, 4, 5, 6, 7]])
    means = mean_metrics(np.array([listed], np.int32), task(train, [truth], [-1]), [k])
    return {key.removesuffix(f"@{k}"): value for key, value in means.items()}


def test_values_worked_out_by_hand():
    # Hits at ranks 2 and 4. Item 9 is not in training, and still counts as relevant.
    assert one_user([0, 1, 2, 3, 4], [1, 3, 9], 5) == pytest.approx(
        {
            "precision": 2 / 5,
            "recall": 2 / 3,
            "f1": 1 / 2,
            "ndcg": (1 / log2(3) + 1 / log2(5)) / (1 + 1 / log2(3) + 1 / 2),
            "1-call": 1,
            "map": (1 / 2 + 2 / 4) / 3,
            "mrr": 1 / 2,
            "coverage": 5 / 8,
            "novelty": (0 + 1 + 2 + 2 + 2) / 5,
        }
    )


@pytest.mark.parametrize("listed", [[3, 0, 1, 2, 4], [3, -1, -1, -1, -1], [3], [3, 3, 3, 3, 3]])
def test_one_hit_of_five_places_is_a_fifth_however_the_list_is_filled(listed):
    means = one_user(listed, [3], 5)
    assert (means["precision"], means["recall"], means["ndcg"]) == (0.2, 1, 1)


def test_a_perfect_list_shorter_than_the_truth_has_ndcg_one():
    assert one_user([1, 2], [1, 2, 3], 2)["ndcg"] == 1


@pytest.mark.parametrize("listed", [[], [-1, -1]])
def test_an_empty_list_scores_zero(listed):
    assert one_user(listed, [7], 2) == dict.fromkeys(with_standard(), 0)


def test_k_far_beyond_the_catalogue_costs_nothing():
    assert one_user([1], [1], 10**12)["precision"] == 1e-12


@pytest.mark.parametrize(("listed", "k"), [([8], 1), ([1], 0)])
def test_input_that_would_read_out_of_bounds_is_refused(listed, k):
    with pytest.raises(ValueError, match=r"another task|K must"):
        one_user(listed, [1], k)


def literal(listed, truth, k, train):
    top = [item for item in listed[:k] if item >= 0]
    ranks = [rank for rank, item in enumerate(top, 1) if item in truth]
    precision, recall = len(ranks) / k, len(ranks) / len(truth)
    ideal = sum(1 / log2(rank + 1) for rank in range(1, min(k, len(truth)) + 1))
    bits = [-log2((train.items == item).sum() / train.n_users) for item in top]
    return {
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / (precision + recall) if ranks else 0,
        "ndcg": sum(1 / log2(rank + 1) for rank in ranks) / ideal,
        "1-call": bool(ranks),
        "map": sum(hits / rank for hits, rank in enumerate(ranks, 1)) / len(truth),
        "mrr": 1 / ranks[0] if ranks else 0,
        "novelty": np.mean(bits) if bits else 0,
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_kernel_equals_its_literal_twin(seed):
    rng = np.random.default_rng(seed)
    train = random_interactions(seed)
    truth = [set(rng.choice(35, rng.integers(1, 15)).tolist()) for _ in range(50)]
    lists = np.array([rng.permutation(30)[:8] for _ in truth], np.int32)
    lists[np.arange(8) >= rng.integers(0, 12, (50, 1))] = -1
    held_out = task(train, truth, [-1] * 50)

    top = TopK(lists, held_out, [1, 5, 10])
    means = mean_metrics(lists, held_out, [10, 1, 5, 5])
    for place, k in enumerate(top.ks):
        twins = [literal(*user, k, train) for user in zip(lists, truth, strict=True)]
        for metric in twins[0]:
            expected = [float(twin[metric]) for twin in twins]
            assert METRICS[metric].compute(top)[place] == pytest.approx(expected, abs=1e-12)
            assert means[f"{metric}@{k}"] == pytest.approx(np.mean(expected), abs=1e-12)
        assert means[f"coverage@{k}"] == len(set(lists[:, :k].ravel()) - {-1}) / 30
        found = [item in lists[u, :k] for u, items in enumerate(truth) for item in sorted(items)]
        assert found_pairs(lists, held_out, k).tolist() == found
