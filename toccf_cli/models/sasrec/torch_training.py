"""Trains one epoch of SASRec in PyTorch.

It uses no global random generator, because several fits share a process.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from toccf_cli.models.sasrec.packing import Batch
from toccf_cli.models.sasrec.transformer import NORM_EPSILON, Transformer, Weights

Tensors = dict[str, Tensor]

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.98, 1e-8  # Adam's beta1, beta2 and epsilon
WARM_UP_STEPS = 50
# Scoring uses a running mean of the weights, over about this share of the steps so far.
AVERAGED_SHARE = 0.1


def train_epoch(
    model: Transformer,
    batches: Iterable[Batch],
    rng: np.random.Generator,
    *,
    gamma: float,
    decay: float,
    dropout: float,
    negatives: int,
) -> Transformer:
    """Takes an AdamW step for each batch, and returns the updated model.

    `gamma` is the learning rate, `decay` the weight decay, and `negatives` the number of items that
    are sampled for each batch.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))

    def drop(states: Tensor) -> Tensor:
        draws = torch.rand(states.shape, generator=generator, device=device)
        return states * draws.ge_(dropout).div_(1 - dropout)

    n_items, steps = len(model.popularity), model.optimiser["steps"]
    with _one_thread():
        averages = _tensors(model.weights, device)
        # "now" holds the weights being trained, and "mean" and "square" hold Adam's two moments.
        state = {key: _tensors(model.optimiser[key], device) for key in ("now", "mean", "square")}
        weights = {name: tensor.requires_grad_() for name, tensor in state["now"].items()}
        for batch in batches:
            items, positions, targets = (torch.as_tensor(array, device=device) for array in batch)
            sample = rng.choice(n_items, min(negatives, n_items), replace=False)
            outputs = forward(weights, items, positions, model.layers, model.heads, drop)
            loss = _loss(weights["items"], outputs, targets, torch.as_tensor(sample, device=device))
            gradients = torch.autograd.grad(loss, list(weights.values()))
            steps += 1
            rate = gamma * min(1, steps / WARM_UP_STEPS)
            with torch.no_grad():
                for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
                    if weight.ndim > 1:
                        weight.mul_(1 - rate * decay)
                    _adam(weight, gradient, state["mean"][name], state["square"][name], rate, steps)
                    averages[name].lerp_(weight, 1 / (1 + AVERAGED_SHARE * steps))
    optimiser = {key: _arrays(tensors) for key, tensors in state.items()}
    return replace(model, weights=_arrays(averages), optimiser={**optimiser, "steps": steps})


def forward(
    weights: Tensors,
    items: Tensor,
    positions: Tensor,
    layers: int,
    heads: int,
    drop: Callable[[Tensor], Tensor],
) -> Tensor:
    """Returns the output at each position of packed rows, attending only within its own sequence.

    A row holds several sequences, and `positions` restarts at 0 for each. Attention is causal.
    `drop` applies dropout. `transformer.first_weights` explains the keys of `weights`.
    """

    def linear(states: Tensor, name: str) -> Tensor:
        return functional.linear(states, weights[name], weights[f"{name}.bias"])

    def norm(states: Tensor, name: str) -> Tensor:
        scale, bias = weights[name], weights[f"{name}.bias"]
        return functional.layer_norm(states, scale.shape, scale, bias, NORM_EPSILON)

    columns = torch.arange(items.shape[1], device=items.device)
    distances = columns[:, None] - columns
    mask = torch.where((distances >= 0) & (distances <= positions[:, :, None]), 0.0, -torch.inf)[
        :, None
    ]
    states = functional.embedding(items, weights["items"])
    states = drop(norm(states + functional.embedding(positions, weights["places"]), "input"))
    for layer in range(layers):
        queries, keys, values = (
            linear(states, f"{layer}.{name}").view(*items.shape, heads, -1).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask)
        mixed = linear(mixed.transpose(1, 2).flatten(2), f"{layer}.mix")
        states = norm(states + drop(mixed), f"{layer}.attended")
        inner = linear(states, f"{layer}.widen").relu()
        states = norm(states + drop(linear(inner, f"{layer}.narrow")), f"{layer}.output")
    return states


def _loss(table: Tensor, outputs: Tensor, targets: Tensor, sample: Tensor) -> Tensor:
    """Returns the targets' cross-entropy against one sample of items that the batch shares."""
    outputs, targets = outputs[targets >= 0], targets[targets >= 0]
    vectors = functional.embedding(torch.cat((targets, sample)), table)
    positive = (outputs * vectors[: len(targets)]).sum(1)
    # A target that is in the sample keeps its column of logits. Any other replaces column 0.
    columns = torch.zeros(len(table), dtype=torch.int64, device=table.device)
    columns[sample] = torch.arange(len(sample), device=table.device)
    logits = outputs @ vectors[len(targets) :].T
    logits.scatter_(1, columns[targets, None], positive[:, None])
    return functional.cross_entropy(logits, columns[targets])


def _adam(
    weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, rate: float, steps: int
) -> None:
    mean.lerp_(gradient, 1 - MEAN_DECAY)
    square.mul_(SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - SQUARE_DECAY)
    size = rate * (1 - SQUARE_DECAY**steps) ** 0.5 / (1 - MEAN_DECAY**steps)
    weight.addcdiv_(mean, square.sqrt().add_(EPSILON), value=-size)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Holds PyTorch at one thread. More would round differently, and other fits use the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _tensors(arrays: Weights, device: torch.device) -> Tensors:
    return {name: torch.tensor(array, device=device) for name, array in arrays.items()}


def _arrays(tensors: Tensors) -> Weights:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
