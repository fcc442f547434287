"""What a model must offer to serve as a source of truths."""

from typing import Protocol

import numpy as np

from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import Coords
from sbcray.levels import Levels
from sbcray.values import Values

TARGET_ACCEPT = 0.95


class Prior(Protocol):
    """What `PriorDraws` needs of a model. `truths` is None where they are drawn directly."""

    fingerprint: str
    text: str
    coords: Coords
    levels: Levels
    truths: SampledTruths | None

    def setup(self) -> None: ...

    def responses(self) -> list[str]: ...

    def draw(self, rng: np.random.Generator) -> tuple[Values, Values]:
        """A truth, and data from the model's likelihood if it can simulate them."""

    def given(self, truth: Values, data: Values, rng: np.random.Generator) -> Values:
        """The truth as it stands beside data that were simulated elsewhere."""
