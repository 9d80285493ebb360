"""The models written out naively in float64, on dense matrices. Nothing here uses their code."""

import numpy as np

MICROSECONDS_PER_DAY = 86_400 * 10**6


def entries(users):
    """(user, item, time) for each pair."""
    for user in range(len(users.indptr) - 1):
        for entry in range(users.indptr[user], users.indptr[user + 1]):
            yield user, int(users.items[entry]), int(users.times[entry])


def age(time, last, scale):
    if scale < 1:
        return (last - time) / MICROSECONDS_PER_DAY
    return last // MICROSECONDS_PER_DAY - time // MICROSECONDS_PER_DAY


def pair_weights(train, decay="none", scale=1.0, power=0.5, normalize=False):
    formula = {
        "none": lambda days: 1,
        "inverse": lambda days: scale / (scale + days),
        "power": lambda days: (scale / (scale + days)) ** power,
        "exponential": lambda days: 0.5 ** (days / scale),
        "window": lambda days: days < scale,
    }[decay]
    last = max(time for _, _, time in entries(train))
    weights = np.zeros((len(train.user_ids), len(train.item_ids)))
    for user, item, time in entries(train):
        weights[user, item] = formula(age(time, last, scale))
    return weights * len(train.items) / weights.sum() if normalize else weights


def history_weights(train, half_life=None):
    weights = np.zeros((len(train.user_ids), len(train.item_ids)))
    for user, item, time in entries(train):
        last = max(other for who, _, other in entries(train) if who == user)
        weights[user, item] = 0.5 ** (age(time, last, half_life) / half_life) if half_life else 1
    return np.where(weights > 0, np.maximum(weights, 1e-6), 0)


def icf_similarity(weights, jaccard):
    count = weights.shape[1]
    similarity = np.zeros((count, count))
    for one, other in np.ndindex(count, count):
        common = np.sqrt(weights[:, one] * weights[:, other]).sum()
        sizes = weights[:, one].sum(), weights[:, other].sum()
        if one != other and common:
            whole = sizes[0] + sizes[1] - common if jaccard else np.sqrt(sizes[0] * sizes[1])
            similarity[one, other] = common / whole
    return similarity


def best_of_each_row(matrix, count):
    kept = np.zeros_like(matrix)
    for row, values in enumerate(matrix):
        for column in sorted(range(len(values)), key=lambda column: -values[column])[:count]:
            kept[row, column] = values[column]
    return kept


def ease(weights, regularization):
    """One ridge regression per item."""
    roots, count = np.sqrt(weights), weights.shape[1]
    matrix = np.zeros((count, count))
    for item in range(count):
        others = np.arange(count) != item
        system = roots[:, others].T @ roots[:, others] + regularization * np.eye(count - 1)
        matrix[others, item] = np.linalg.solve(system, roots[:, others].T @ roots[:, item])
    return matrix


def rp3beta(weights, users_per_item, beta, exponent):
    count = weights.shape[1]
    matrix = np.zeros((count, count))
    for user, start in zip(*np.nonzero(weights), strict=True):
        for end in np.flatnonzero(weights[user]):
            there = weights[user, start] / weights[:, start].sum()
            back = weights[user, end] / weights[user].sum()
            if start != end:
                matrix[start, end] += (there * back) ** exponent / users_per_item[end] ** beta
    return matrix


def least_squares(weights, factors, confidence, regularization):
    """Half an epoch of iALS, solved exactly."""
    factors = factors.astype(np.float64)
    base = factors.T @ factors + regularization * np.eye(factors.shape[1])
    return np.array(
        [
            np.linalg.solve(
                base + confidence * (factors.T * row) @ factors, (1 + confidence) * row @ factors
            )
            for row in weights
        ]
    )


def pooled_scores(histories, history_factors, item_factors, bias):
    scores = np.zeros(histories.shape)
    for user, item in np.ndindex(*histories.shape):
        others = histories[user].copy()
        others[item] = 0
        pool = others @ history_factors / (np.sqrt(others @ others) or 1)
        scores[user, item] = pool @ item_factors[item] + bias[item]
    return scores


def top_k(scores, barred, k):
    """`barred` is a set of items."""
    offered = [item for item, score in enumerate(scores) if item not in barred and score > -np.inf]
    return sorted(offered, key=lambda item: (-scores[item], item))[:k]
