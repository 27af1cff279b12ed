"""The choices behind a training run."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from GliomaSegLib.errors import GliomaSegError


@dataclass(frozen=True)
class Plan:
    """`validation` is the share of patients held out. The rest concerns networks, where 0 means the default.

    `start_from` is a model file to fine-tune, or "bundled". `minutes` ends the run if `steps` has not.
    """

    seed: int = 0
    validation: float = 0.17
    steps: int = 0
    rate: float = 0
    batch: int = 0
    architecture: str = "zoom"
    start_from: str = ""
    minutes: float = 0

    def __post_init__(self) -> None:
        if not 0 <= self.validation < 1:
            raise GliomaSegError(
                f"The validation share cannot be {self.validation:g}; give a number from 0 to under 1."
            )
        if not all(value >= 0 for value in (self.seed, self.steps, self.rate, self.batch, self.minutes)):
            raise GliomaSegError("The seed, steps, rate, batch and minutes cannot be negative; give positive numbers.")
        if self.architecture not in ("zoom", "multisequence", "paper"):
            raise GliomaSegError(
                f"There is no architecture '{self.architecture}'; choose zoom, multisequence or paper."
            )

    def held_out(self, patients: Iterable[str]) -> set[str]:
        """It depends on the patients' names and the seed, not on their order."""
        shuffled = sorted(set(patients), key=lambda name: hashlib.sha256(f"{self.seed}:{name}".encode()).digest())
        return set(shuffled[: min(round(self.validation * len(shuffled)), len(shuffled) - 1)])
