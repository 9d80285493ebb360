"""Keeps the numbers of an SGD fit in range, and detects divergence."""

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.packs import Numbers, clip

# Predictions are of the order of 1, so a parameter beyond this has diverged, finite or not.
_HUGE = np.float32(1e4)
# Smaller values become zero, before their products turn subnormal and slow the scoring down.
_TINY = np.float32(1e-12)


@inlined
def stable_weight(weight: np.float32, gamma: Numbers, curvature: Numbers) -> Numbers:
    """Caps a sample's weight above 1, so that its step does not pass the minimum of its loss.

    `gamma` is the learning rate. `curvature` bounds the loss's second derivative along its
    gradient, to first order in the step.
    """
    one = np.float32(1)
    return clip(one / (gamma * curvature), one, weight)


@kernel
def zero_tiny_values(values: NDArray[np.float32]) -> bool:
    """Rounds vanishing values to zero, and returns False if any value has diverged."""
    bounded = True
    for index in range(len(values)):
        size = abs(values[index])
        values[index] = np.float32(0) if size < _TINY else values[index]
        bounded &= size < _HUGE
    return bounded


def is_bounded(values: NDArray[np.float32]) -> bool:
    """Tells whether no value has diverged."""
    return bool((np.abs(values) < _HUGE).all())
