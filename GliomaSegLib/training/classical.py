"""What the classical methods' trainers share: a cascade of classifiers, each fitted to the last one's answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.mask import Mask
from GliomaSegLib.morphology import blur
from GliomaSegLib.networks.encoding import squared_distance
from GliomaSegLib.simulate import Random, main_lesions
from GliomaSegLib.svm import rows
from GliomaSegLib.training.cases import PackedCase
from GliomaSegLib.window import Window

BOX_MIX = ("usual", "usual", "tight", "loose", "off-centre")


def lesions_of(cases: list[PackedCase]) -> Iterator[tuple[Head, Mask, Mask]]:
    """Each lesion worth prompting, with its head and all the tumour in that head."""
    for case in cases:
        head, truth = case.unpack()
        for lesion in main_lesions(truth):
            yield head, lesion, truth


def planted(case: PackedCase, random: Random) -> tuple[Head, Mask, Mask]:
    """The case's head with a bright ball of 3 to 10 mm in healthy tissue, as a stand-in for a small metastasis."""
    head, _ = case.unpack()
    centre, radius_mm = random.choice(case.tissue) / head.grid.spacing_mm, random.uniform(1.5, 5)
    distance = np.sqrt(squared_distance(centre, head.grid.shape, head.grid.spacing_mm))
    cover = np.clip(radius_mm - distance + 0.5, 0, 1)
    head.voxels[:] += (random.uniform(1.5, 2.4) - head.voxels) * cover
    ball = Mask(distance <= radius_mm, head.grid).trimmed()
    return head, ball, ball


@dataclass
class Samples:
    """Rows of features and their labels, gathered lesion by lesion so that each lesion counts the same."""

    random: Random
    tables: list[Array] = field(default_factory=list)
    answers: list[Array] = field(default_factory=list)

    def add(self, features: list[Array], truth: Array, where: Array, count: int) -> None:
        if where.any():
            chosen = self.random.choice(np.flatnonzero(where), count)
            self.tables.append(rows(features, chosen))
            self.answers.append(truth.ravel()[chosen])

    def add_near(self, features: list[Array], truth: Array, window: Window, where: Array, count: int) -> None:
        """Mostly from a band along the true contour, where the decision is hard."""
        self.add(features, truth, where & (np.abs(blur(truth, 3, window.step_mm) - 0.5) < 0.46), count)
        self.add(features, truth, where, count)

    def add_balanced(self, features: list[Array], truth: Array, where: Array, count: int) -> None:
        self.add(features, truth, where & truth, count)
        self.add(features, truth, where & ~truth, count)

    def fit[T](self, learn: Callable[[Array, Array], T]) -> T:
        labels = np.concatenate([np.empty(0, bool), *self.answers])
        if labels.all() or not labels.any():
            raise GliomaSegError(
                "The training cases give no examples of tumour, or none of its surroundings; add more or larger scans."
            )
        return learn(np.concatenate(self.tables), labels)


def contour_band(truth: Array, step_mm: Array, width_mm: float) -> Array:
    inward, outward = (ndimage.distance_transform_edt(side, step_mm) for side in (truth, ~truth))
    return inward + outward <= max(width_mm, step_mm.min() + 0.01)
