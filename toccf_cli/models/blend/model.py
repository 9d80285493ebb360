"""Declares `blend`: which parts it has, and how it is assembled from their fits."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Job, closed_form
from toccf_cli.models.blend.scorer import Blend
from toccf_cli.models.composite import Component, CompositeParams, Names, ValidationTasks
from toccf_cli.models.crowd import CrowdParams
from toccf_cli.models.weights import time_scales

NAMED_PARTS = 4  # the most parts that a summary names for warm users, and for cold users


class WeightedPart(Component):
    """Names a part of a blend, with its weights for cold and for warm users."""

    cold: float
    warm: float


class BlendParams(CompositeParams):
    components: Names = Field(
        default=["tsl", "ease", "ials", "rp3beta"],
        description="the models to tune and combine with the popularity counts",
    )
    parts: list[WeightedPart] = Field(
        default=[], description="what `tune` chose: parts and their weights"
    )

    def component_names(self, for_repeats: Sequence[str]) -> list[str]:
        """Returns the models to tune, including `for_repeats`, the baselines for repeats."""
        return [*self.components, *for_repeats]

    def with_parts(self, tuned: Sequence[Component], validation: ValidationTasks) -> Self:
        """Learns weights for the `tuned` models and the popularity counts, on `validation`."""
        from toccf_cli.models.blend.weights import learn_weights  # SciPy's optimiser loads slowly

        parts_by_name = {
            part.name: part for part in [*_popularity_parts(validation.tasks[-1].train), *tuned]
        }
        fits = validation.fit(list(parts_by_name.values()))
        cold, warm = (learn_weights(fits, validation, warm).tolist() for warm in (False, True))
        parts = [
            WeightedPart(**part.model_dump(), cold=c, warm=w)
            for part, c, w in zip(parts_by_name.values(), cold, warm, strict=True)
            if c or w
        ]
        return self.model_copy(update={"parts": parts})

    def required_parts(self) -> Sequence[Component] | None:
        """Returns the parts to fit first, or None if `tune` has yet to choose them."""
        return self.parts or None

    def summary(self) -> str:
        """Names the parts with the largest weights, for warm and for cold users."""
        return "; ".join(
            f"{group}: {self._describe_top_parts(group)}" for group in ("warm", "cold")
        )

    def _describe_top_parts(self, group: str) -> str:
        """Names the parts with the largest weights for the `warm` or the `cold` users."""
        used = [(getattr(part, group), part.name) for part in self.parts if getattr(part, group)]
        used.sort(key=lambda entry: -abs(entry[0]))
        if len(used) == 1:
            return f"{used[0][1]} alone"
        named = ", ".join(f"{name} {weight:+.2f}" for weight, name in used[:NAMED_PARTS])
        return named + (f" and {len(used) - NAMED_PARTS} more" if len(used) > NAMED_PARTS else "")


def _popularity_parts(train: View) -> list[Component]:
    """Returns the parts that are the same for every user, with half-lives that suit the log."""
    scales = time_scales(train)
    short, long = scales[max(-4, -len(scales))], scales[-2]
    crowds = [
        *(CrowdParams(count="newcomers", half_life=days) for days in (short, long, None)),
        *(CrowdParams(count="visits", half_life=days) for days in (short, long)),
        CrowdParams(count="uptake"),
    ]

    def named(count: str, days: float | None) -> str:
        return f"{count}@{days:g}d" if days else count

    return [
        Component(name="pop", kind="pop"),
        *(
            Component(name=named("trending", days), kind="trending", params={"half_life": days})
            for days in scales
        ),
        *(
            Component(name=named(crowd.count, crowd.half_life), kind="crowd", params=dict(crowd))
            for crowd in crowds
        ),
    ]


def assemble(params: BlendParams, job: Job) -> Blend:
    """Builds the blend from its fitted parts and the weights that `tune` chose."""
    cold, warm = np.array([(part.cold, part.warm) for part in params.parts]).T
    return Blend(tuple(job.parts), cold.copy(), warm.copy())


MODEL = Algorithm(BlendParams, closed_form(assemble), checkpointed=False)
