"""`sasrec` (Kang and McAuley, 2018) is a causal transformer trained with sampled cross-entropy."""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

import toccf_cli as toccf
from toccf_cli.models.sasrec.packing import batches
from toccf_cli.models.sasrec.transformer import Transformer, first_weights


class SasrecParams(toccf.Params):
    d: int = Field(default=64, ge=1, description="the size of an item's vector")
    layers: int = Field(default=2, ge=1, description="attention blocks")
    heads: int = Field(default=2, ge=1, description="attention heads; they must divide d")
    length: int = Field(default=50, ge=1, description="how many of a user's last events it reads")
    dropout: float = Field(default=0.5, ge=0, lt=1, description="the share of values dropped")
    negatives: int = Field(default=1024, ge=2, description="items that a batch is ranked against")
    batch: int = Field(default=1024, ge=1, description="events in a step")
    gamma: float = Field(default=0.002, gt=0, description="Adam's learning rate")
    weight_decay: float = Field(default=0.1, ge=0, description="decoupled, as in AdamW")
    T: int = Field(default=30, ge=1, description="epochs")

    divergence_advice: ClassVar[str] = "lower gamma"

    @model_validator(mode="after")
    def _heads_divide_d(self) -> Self:
        if self.d % self.heads:
            raise ValueError(f"heads={self.heads} must divide d={self.d}")
        return self


def fit(
    params: SasrecParams, log: toccf.Log, seed: int, epoch: int, previous: Transformer | None
) -> Transformer:
    """Trains one epoch, continuing from `previous` if there is one."""
    try:
        from toccf_cli.models.sasrec.torch_training import train_epoch
    except ModuleNotFoundError:
        raise toccf.ToccfError(
            'sasrec needs the torch extra; install it with `pip install ".[torch]"` in the toccf '
            "source folder."
        ) from None
    rng = np.random.default_rng([seed, epoch])
    starts, items, _ = log.sequences()
    return train_epoch(
        previous or _untrained(params, log, rng),
        batches(starts, items, params.length, params.batch, rng),
        rng,
        gamma=params.gamma,
        decay=params.weight_decay,
        dropout=params.dropout,
        negatives=params.negatives,
    )


def _untrained(params: SasrecParams, log: toccf.Log, rng: np.random.Generator) -> Transformer:
    weights = first_weights(log.n_items, params.length, params.d, params.layers, rng)
    zeros = {name: np.zeros_like(array) for name, array in weights.items()}
    # "now" holds the weights being trained, and "mean" and "square" hold Adam's two moments.
    optimiser = {"now": weights, "mean": zeros, "square": zeros, "steps": 0}
    popularity = np.bincount(log.items, minlength=log.n_items)
    return Transformer(weights, params.layers, params.heads, popularity, optimiser)


MODEL = toccf.define_model(
    SasrecParams,
    fit,
    scorer=Transformer,
    grid={"T": list(range(5, 201, 5))},
    epochs="T",
    patience=2,
)
