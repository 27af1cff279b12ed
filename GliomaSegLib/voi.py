"""A volume of interest: what the classical methods look at, and the steps that they share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.morphology import blur, conform, denoised, filled, main_parts, mean_within
from GliomaSegLib.prompts import Box
from GliomaSegLib.section import Section
from GliomaSegLib.window import Window

MOST_VOXELS = 150_000
SLACK_MM = 3.0
TISSUE_LEVEL = 0.45
LEAST_CONTRAST = 0.12
DARK = 0.07
HEALTHY_QUANTILE = 0.8  # above most cortex, which is brighter than white matter on FLAIR
SPREAD = 0.6  # how far a lesion may move sideways for each millimetre from the drawn slice


@dataclass(frozen=True, eq=False)
class Voi:
    """`depth_mm` is positive where the lesion may lie. `centrality` is 1 at the prompt's centre and 0 at its edge.

    `core` and `rim` are where the prompt suggests tumour and healthy tissue. `size_mm` is its smallest width.
    """

    window: Window
    depth_mm: Array
    centrality: Array
    core: Array
    rim: Array
    size_mm: float

    @classmethod
    def of_box(cls, head: Head, box: Box) -> "Voi":
        box = with_depth(head, box)
        window = Window.over(head, box.corners_ras(), SLACK_MM + 1, MOST_VOXELS)
        halves = np.maximum(box.size_mm / 2, 0.5).astype(np.float32)
        offsets = box.offsets_mm(window.grid)
        centrality = 1 - np.sqrt(
            np.sum([(offset / half) ** 2 for offset, half in zip(offsets, halves, strict=True)], 0)
        )
        depth = box.depth_mm(window.grid)
        core = centrality >= min(0.55, centrality.max())
        return cls(
            window, depth, centrality, core, (centrality < 0) & (depth > -SLACK_MM - 1), float(box.size_mm.min())
        )

    @classmethod
    def of_section(cls, head: Head, section: Section) -> "Voi":
        """The shape carried through the slices round it, widening as it goes."""
        reach_mm = 1.25 * section.radius_mm + 5
        window = Window.over(head, section.reach_ras(reach_mm), min(12, 0.4 * reach_mm), MOST_VOXELS)
        height, inside = section.locate(window.grid)
        height = np.abs(height)
        near = height <= height.min() + max(0.5, 0.12 * section.radius_mm)
        centrality = 1 - np.hypot(1 - inside / section.half_width_mm, height / (0.8 * reach_mm))
        core = near & (inside >= min(0.45 * section.half_width_mm, inside[near].max()))
        depth = np.minimum(inside + SPREAD * height, reach_mm - height)
        return cls(window, depth, centrality, core, near & (np.abs(inside + 1) < 3), 2 * section.half_width_mm)

    @cached_property
    def image(self) -> Array:
        """If the centre is dark and has no bright rim, as in a core that does not enhance, darkness counts as brightness."""
        image = self.window.image()
        brain = level(image, self.rim & (image > TISSUE_LEVEL), 0.5)
        if level(image, self.core, 0.5) > brain - DARK or level(image, self.centrality > 0.25, 0.8) > brain + 2 * DARK:
            return image
        darkness = np.minimum(brain - image, 0.25) * ((image - 0.3) / 0.2).clip(0, 1)  # fluid and air stay out
        return np.maximum(image, brain + 2 * darkness).astype(np.float32)

    @cached_property
    def smooth(self) -> Array:
        return denoised(self.image, min(1.0, self.size_mm / 25), self.window.step_mm)

    def blur(self, values: Array, sigma_mm: float) -> Array:
        return blur(values, sigma_mm, self.window.step_mm)

    def relative(self, lesion: Array | None = None) -> Array:
        """Intensity from 0 at the rim to 1 at the centre; or, given a lesion, from its surroundings to itself."""
        values = self.smooth
        tissue = values > TISSUE_LEVEL
        if lesion is None or not lesion.any():
            low, high = level(values, self.rim & tissue, HEALTHY_QUANTILE), level(values, self.core, 0.75)
            return (values - low) / max(high - low, LEAST_CONTRAST)
        around = (self.blur(lesion, 4) > 0.03) & ~lesion & tissue
        median, floor = level(values, around, 0.5), level(values, around, HEALTHY_QUANTILE)
        bright = mean_within(values, lesion & (values > median), 12, self.window.step_mm)
        floors = floor + (mean_within(values, around, 12, self.window.step_mm) - median) / 2
        return (values - floors) / np.maximum(bright - floors, LEAST_CONTRAST)

    def dimmed(self, lesion: Array | None = None) -> Array:
        """The relative intensity, lowered towards the prompt's corners, where a tumour seldom reaches."""
        return self.relative(lesion) + np.minimum(self.centrality - 0.2, 0)

    def tidy(self, score: Array, opening_mm: float = 2.5, closing_mm: float = 1.5) -> Array:
        """The score, positive only on the central mass, cut free of thin bridges and with its holes filled.

        Both sizes give way to a small lesion, which they would otherwise erase.
        """
        found = (score > 0) & (self.depth_mm > -SLACK_MM)
        weight = np.maximum(self.centrality, 0) ** 2
        radius_mm = (np.count_nonzero(found & (self.centrality > 0.2)) * self.window.grid.voxel_mm3 / 4.2) ** (1 / 3)
        opening_mm, closing_mm = min(opening_mm, radius_mm / 6), min(closing_mm, radius_mm / 4)
        bulk = main_parts(found & (self.blur(found, opening_mm) > 0.62), weight, 0.15)
        found &= self.blur(bulk, opening_mm) > 0.06
        found |= self.blur(filled(self.blur(found, closing_mm) > 0.25), closing_mm) > 0.8
        return conform(score, found & (self.depth_mm > -SLACK_MM))


def level(values: Array, where: Array, quantile: float) -> float:
    """A quantile of some of the values; the brain's level if there are none."""
    chosen = values[where]
    return float(np.quantile(chosen[:: 1 + len(chosen) // 8000], quantile)) if chosen.size else 1.0


def with_depth(head: Head, box: Box) -> Box:
    """The box itself, unless it is a mere rectangle."""
    axis = int(box.size_mm.argmin())
    return fit_depth(head, box, axis) if box.size_mm[axis] < 0.5 else box


def fit_depth(head: Head, box: Box, axis: int) -> Box:
    """The box's rectangle, reaching along `axis` as far as the tumour inside it does."""
    section = Section.of_box(box, axis, head.grid)
    voi = Voi.of_section(head, section)
    lesion = None
    for _ in range(2):
        lesion = voi.tidy(voi.dimmed(lesion) - 0.2) > 0
    assert lesion is not None
    points = voi.window.grid.to_ras(np.argwhere(lesion & (section.locate(voi.window.grid)[1] > 0)))
    least_mm = section.half_width_mm / 2 if len(points) else section.half_width_mm
    heights = np.append((points - box.centre_ras) @ box.axes[axis], [-least_mm, least_mm])
    first, last = (box.centre_ras + height * box.axes[axis] for height in (heights.min(), heights.max()))
    return box.spanning(
        axis, first, last, spare_mm=2 + float(np.abs(head.grid.axes @ box.axes[axis]) @ head.grid.spacing_mm) / 2
    )
