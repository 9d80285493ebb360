"""Holds Table 2 of the paper that introduced TSL.

It is Chen, Pan and Ming, "TOCCF: Time-Aware One-Class Collaborative Filtering" (2016). These are
the authors' figures, for all test users at K = 5. Tables always label them as published.
"""

PAPER_METRICS = ("precision", "recall", "f1", "ndcg", "1-call")

_COLUMNS = ("alpha", "T", *(f"{metric}@5" for metric in PAPER_METRICS))
_TABLE_2: dict[str, dict[str, tuple[float | None, ...]]] = {
    "ml10m": {
        "icf-jaccard": (None, None, 0.0163, 0.0052, 0.0064, 0.0188, 0.0720),
        "icf-cosine": (None, None, 0.0158, 0.0050, 0.0062, 0.0182, 0.0697),
        "bpr": (0.01, 100, 0.1186, 0.0437, 0.0525, 0.1305, 0.4021),
        "fism": (0.001, 1000, 0.1169, 0.0418, 0.0509, 0.1270, 0.4029),
        "tsl": (0.01, 500, 0.1391, 0.0533, 0.0633, 0.1442, 0.4552),
    },
    "netflix": {
        "icf-jaccard": (None, None, 0.0333, 0.0203, 0.0196, 0.0386, 0.1247),
        "icf-cosine": (None, None, 0.0333, 0.0206, 0.0198, 0.0385, 0.1258),
        "bpr": (0.001, 500, 0.0518, 0.0219, 0.0233, 0.0561, 0.1878),
        "fism": (0.001, 1000, 0.0514, 0.0237, 0.0242, 0.0563, 0.1937),
        "tsl": (0.001, 100, 0.0628, 0.0409, 0.0365, 0.0730, 0.2451),
    },
}


def published(paper: str | None, kind: str) -> dict[str, float]:
    """Returns a model's row of Table 2, keyed by "alpha", "T" and names like "ndcg@5".

    `paper` is the paper's name for the data set, and `kind` is the model's built-in name. The row
    is empty if the table lacks it.
    """
    row = _TABLE_2.get(paper or "", {}).get(kind, ())
    return {key: value for key, value in zip(_COLUMNS, row, strict=False) if value is not None}
