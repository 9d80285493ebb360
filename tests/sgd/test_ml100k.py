"""MovieLens 100K's split u1, against the figures in public run logs of the paper's group."""

import pytest

MARGIN = 0.01


@pytest.fixture
def at_five(toccf, ml100k):
    parts = ("--train", ml100k / "u1.base", "--test", ml100k / "u1.test")
    toccf("prepare ml100k --rating-above 3", *parts)

    def metrics(model, settings=""):
        toccf(f"train -m {model} {settings}")
        rows = toccf.rows(f"evaluate -m {model} -k 5 --format csv")
        rows = [row for row in rows if row["group"] == "all"]
        assert {row["users"] for row in rows} == {"456"}
        return {row["metric"]: float(row["value"]) for row in rows}

    return metrics


def test_pop_equals_theirs(at_five):
    theirs = {"precision": 0.233772, "recall": 0.057124, "f1": 0.077472, "1-call": 0.587719}
    ours = at_five("pop")
    assert {metric: round(ours[metric], 6) for metric in theirs} == theirs


@pytest.mark.parametrize(
    ("model", "settings", "lowest", "highest"),
    [
        ("icf-jaccard", "--set neighbors=49", 0.3658, 0.3658),
        ("bpr", "--set alpha=0.01 --set T=500", 0.375, 0.378),
        ("fism", "--set alpha=0.001 --set T=100", 0.383, 0.398),
    ],
)
def test_precision_reaches_theirs(at_five, model, settings, lowest, highest):
    """Far above theirs would mean a leak."""
    assert lowest - MARGIN < at_five(model, settings)["precision"] < highest + 3 * MARGIN
