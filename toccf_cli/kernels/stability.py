"""What keeps SGD's numbers in range."""

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.packs import Numbers, clip

# Predictions are of the order of 1, so a parameter beyond this has diverged, finite or not.
_HUGE = np.float32(1e4)
# The product of two such factors would soon be subnormal, and slow the scoring down.
_TINY = np.float32(1e-12)


@inlined
def stable_weight(weight: np.float32, gamma: Numbers, curvature: Numbers) -> Numbers:
    """Cut a weight above 1 so that its step does not pass the minimum of the sample's loss.

    `curvature` bounds that loss's second derivative along its gradient, to first order in the step.
    """
    one = np.float32(1)
    return clip(one / (gamma * curvature), one, weight)


@kernel
def settle(values: NDArray[np.float32]) -> bool:
    """Round vanishing values to zero, and say whether all are of a sane size."""
    sane = True
    for index in range(len(values)):
        size = abs(values[index])
        values[index] = np.float32(0) if size < _TINY else values[index]
        sane &= size < _HUGE
    return sane


def is_sane(values: NDArray[np.float32]) -> bool:
    return bool((np.abs(values) < _HUGE).all())
