"""Keeps region growing from leaving a lesion that is smaller than its first, coarse pass can resolve."""

from dataclasses import dataclass

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.mask import Mask
from GliomaSegLib.morphology import blur, conform, touching
from GliomaSegLib.networks.encoding import squared_distance
from GliomaSegLib.plausibility import sample_intensities
from GliomaSegLib.voi import TISSUE_LEVEL, level
from GliomaSegLib.window import Window

# Set on the training lists, with their own satellite lesions and with 0.1 ml lesions added.
MAX_RADIUS_MM = 7.0
SHELL_RADIUS_MM = 12.0
MIN_CONTRAST = 0.2
MAX_SHELL_LEVEL = 1.3  # a brighter shell means that the spot is part of a larger tumour
THRESHOLD_FRACTIONS = (0.5, 0.65, 0.8)
MAX_GROWTH_FACTOR = 8.0
MAX_DETACHED_ML = 20.0
MAX_VOXELS = 40_000
MAX_SHELL_COVERAGE = 0.5
MIN_OFFSET_RADII = 1.1  # no point of a ball is over one radius from its centroid
NORMAL_TISSUE_LEVEL = 1.0  # in `Head.scaled` units


@dataclass(frozen=True, eq=False)
class SeedNeighbourhood:
    """The image round a seed. `peak` is its level at the seed, and `background` its median in `shell`."""

    seed_ras: Array
    window: Window
    image: Array
    distance_mm: Array
    at_seed: Array
    shell: Array
    peak: float
    background: float

    @classmethod
    def from_head(cls, head: Head, seed_ras: Array) -> "SeedNeighbourhood":
        window = Window.over(head, seed_ras, SHELL_RADIUS_MM + 2, MAX_VOXELS)
        image = blur(window.image(), 0.6, window.step_mm)
        distance_mm = np.sqrt(squared_distance(window.grid.to_index(seed_ras), window.shape, window.step_mm))
        at_seed = distance_mm <= distance_mm.min() + 1.5
        shell = (distance_mm > MAX_RADIUS_MM) & (distance_mm < SHELL_RADIUS_MM) & (image > TISSUE_LEVEL)
        peak, background = float(image[at_seed].max()), level(image, shell, 0.5)
        return cls(seed_ras, window, image, distance_mm, at_seed, shell, peak, background)

    @property
    def is_bright_spot(self) -> bool:
        return self.peak - self.background >= MIN_CONTRAST

    def find_small_lesion(self, region: Mask, is_tumour_like: bool) -> Mask | None:
        """Return the small bright lesion at the seed if `region`, grown from that seed, has leaked out of it.

        A lesion is the seed's component above half of its contrast. If `region` has lost the seed, which shows that it
        grew from other tissue, higher thresholds and a bright surrounding shell are accepted too. If it is also
        large and not `is_tumour_like`, a spot that no threshold isolates is cut off at MAX_RADIUS_MM.
        """
        image, is_attached = self.image, region.holds(self.seed_ras)
        if not self.is_bright_spot or (is_attached and level(image, self.shell, 0.9) > MAX_SHELL_LEVEL):
            return None
        for fraction in THRESHOLD_FRACTIONS[: 1 if is_attached else None]:
            score = (image - self.background) / np.float32(self.peak - self.background) - np.float32(fraction)
            component = touching(score > 0, self.at_seed & (image >= self.peak))
            if self.distance_mm[component].max() <= MAX_RADIUS_MM:
                lesion = self.window.lift(conform(score, component))
                has_leaked = not is_attached or region.volume_ml > MAX_GROWTH_FACTOR * lesion.volume_ml
                return lesion if lesion and has_leaked else None
        if is_attached or is_tumour_like or region.volume_ml <= MAX_DETACHED_ML:
            return None
        return self.window.lift(conform(score, component & (self.distance_mm <= MAX_RADIUS_MM))) or None

    def describe_leak(self, region: Mask, is_tumour_like: bool) -> str | None:
        """Return the reason, if any, to suspect that the non-empty `region` has leaked out of the seed's lesion."""
        if not is_tumour_like:
            return "does not resemble tumour (green)"
        if not region.holds(self.seed_ras):
            return "does not contain the seed"
        if self._is_peripheral(region):
            return "lies mostly away from the seed"
        if self.is_bright_spot:
            median = float(np.median(sample_intensities(self.window.head, region)))
            if median < min(self.background, NORMAL_TISSUE_LEVEL):
                return "is darker than the tissue round the bright spot at the seed"
        return None

    def _is_peripheral(self, region: Mask) -> bool:
        """Return whether the seed lies in a thin appendage, beyond the radius of a ball with the region's volume."""
        if not self.shell.any() or self.window.shares(region)[self.shell].mean() > MAX_SHELL_COVERAGE:
            return False
        radius_mm = np.cbrt(region.volume_ml * 1000 * 3 / (4 * np.pi))
        centroid_ras = region.grid.to_ras(np.argwhere(region.voxels).mean(0))
        return bool(np.linalg.norm(centroid_ras - self.seed_ras) > MIN_OFFSET_RADII * radius_mm)
