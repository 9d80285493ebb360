"""TSL (Chen, Pan and Ming, 2016) is FISM in which a positive counts less as it ages."""

from dataclasses import replace

from pydantic import Field

from toccf_cli.models import fism
from toccf_cli.models.weights import Decay


class TslParams(fism.FismParams):
    decay: Decay = Field(default="inverse", description="how a pair's weight falls with its age")


MODEL = replace(fism.MODEL, params=TslParams)
