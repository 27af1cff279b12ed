"""`lbp`: region growing on local binary patterns, steered by an SVM."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import GENEROSITY, RECIPE, Job, Method
from GliomaSegLib.methods.leak_guard import SeedNeighbourhood
from GliomaSegLib.morphology import blur, conform, denoised, enclosure, filled, touching
from GliomaSegLib.networks.encoding import squared_distance
from GliomaSegLib.result import Segment
from GliomaSegLib.svm import gaussian, rows
from GliomaSegLib.terminology import GREEN, RED
from GliomaSegLib.voi import LEAST_CONTRAST, TISSUE_LEVEL, level
from GliomaSegLib.window import Window

PASSES = 3
REACH_MM = 75.0
MOST_VOXELS = (50_000, 60_000, 110_000)
NECROSIS_MM = 13.0  # how far a seed in a dark centre may be from the tissue round it
NT_TOLERANCE = 3.0
MAX_UNFLAGGED_ML = 1.0
PAPER_NT_TOLERANCE = 2.0
RING = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
RED_NAME, GREEN_NAME = "Tumour-like texture (red)", "Other texture (green)"


def run(job: Job) -> list[Segment]:
    regions: dict[bool, list[Mask]] = {True: [], False: []}
    for n, seed in enumerate(job.prompts.seeds):
        job.progress(n / len(job.prompts.seeds), f"Seed {n + 1} of {len(job.prompts.seeds)}")
        if not any(region.holds(seed) for region in regions[True]):
            region, suspicious = _as_published(job, seed) if job.as_published else _grow(job, seed, n + 1)
            regions[suspicious].append(region)
    red, green = (Mask.union(regions[suspicious], job.head.grid) for suspicious in (True, False))
    return [Segment(RED_NAME, red, RED), Segment(GREEN_NAME, green.without(red), GREEN)]


def _grow(job: Job, seed: Array, seed_number: int) -> tuple[Mask, bool]:
    """Return the seed's region and whether it resembles tumour. Signs of a leak are added to `job.flags`."""
    region = None
    for stage in range(PASSES):
        growth = Growth.round(job.head, seed, region, stage)
        score = classify(job, stage, growth.features(), growth.candidates)
        region = growth.grow(score + np.float32(job.settings["generosity"] / 2))
    assert region is not None
    is_tumour_like = _classify_region(job, growth, region)
    neighbourhood = SeedNeighbourhood.from_head(job.head, seed)
    if small_lesion := neighbourhood.find_small_lesion(region, is_tumour_like):
        job.flags.append(
            f"The growth from seed {seed_number} leaked to {region.volume_ml:.1f} ml, so only the bright spot at the "
            "seed was kept; check it, or use a box."
        )
        return small_lesion, _classify_region(job, Growth.round(job.head, seed, small_lesion, PASSES - 1), small_lesion)
    if region.volume_ml > MAX_UNFLAGGED_ML and (reason := neighbourhood.describe_leak(region, is_tumour_like)):
        job.flags.append(
            f"The {region.volume_ml:.1f} ml region from seed {seed_number} {reason}, so it may be a leak; it counts "
            "in the result, so check it, or use a box."
        )
    return region, is_tumour_like


def _classify_region(job: Job, growth: "Growth", region: Mask) -> bool:
    return bool(classify(job, "colour", growth.summary(region), np.ones(1, bool))[0] > 0)


def classify(job: Job, stage: int | str, features: list[Array], where: Array) -> Array:
    return apply_machine(
        [job.weights(f"{stage}.{part}") for part in ("scaling", "centres", "weights")], features, where
    )


def apply_machine(machine: list[Array], features: list[Array], where: Array) -> Array:
    """The SVM's decision at the chosen voxels, and a firm no elsewhere."""
    (mean, scale), centres, weights = machine
    score = np.full(where.shape, -2, np.float32)
    score[where] = gaussian(centres, weights, (rows(features, np.flatnonzero(where)) - mean) * scale)
    return score


def transitions(image: Array) -> Array:
    """Nt: the number of changes between brighter and not brighter, once round each pixel's eight neighbours."""
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)], mode="edge")
    height, width = image.shape[1:]
    brighter = [padded[:, y : y + height, x : x + width] > image + np.float32(1e-3) for y, x in RING]
    return np.sum([brighter[n] != brighter[n - 1] for n in range(8)], 0, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Growth:
    """One pass from a seed. Each looks closer, and takes its levels from the region that the last one grew."""

    window: Window
    seed: Array
    previous: Mask | None

    @classmethod
    def round(cls, head: Head, seed: Array, previous: Mask | None, stage: int) -> "Growth":
        if previous is None:
            return cls(Window.over(head, seed, REACH_MM, MOST_VOXELS[stage]), seed, None)
        corners = np.concatenate([previous.grid.corners_ras(), [seed]])
        return cls(Window.over(head, corners, 18 if stage < PASSES - 1 else 8, MOST_VOXELS[stage]), seed, previous)

    def blur(self, values: Array, sigma_mm: float) -> Array:
        return blur(values, sigma_mm, self.window.step_mm)

    @cached_property
    def image(self) -> Array:
        return self.window.image()

    @cached_property
    def candidates(self) -> Array:
        return (self.blur(self.image, 1.5) > 0.15) | self.at_seed

    @cached_property
    def distance_mm(self) -> Array:
        return np.sqrt(squared_distance(self.window.grid.to_index(self.seed), self.window.shape, self.window.step_mm))

    @cached_property
    def at_seed(self) -> Array:
        return self.distance_mm <= self.distance_mm.min() + 1.5

    @cached_property
    def region(self) -> Array:
        known = self.window.shares(self.previous) > 0.5 if self.previous else self.distance_mm < 5
        return known | self.at_seed

    @cached_property
    def nt(self) -> Array:
        return self.blur(transitions(self.image), 1.5)

    @cached_property
    def asymmetry(self) -> Array:
        return (self.blur(self.image, 2) - self.blur(self.window.mirrored().image(), 3)).clip(-0.7, 0.7)

    def features(self) -> list[Array]:
        smooth, region = denoised(self.image, 0.8, self.window.step_mm), self.region
        near = self.blur(region, 4) if self.previous else np.exp(-self.distance_mm / 15)
        low = level(smooth, (near > 0.03) & ~region & (smooth > TISSUE_LEVEL), 0.5) if self.previous else 1.0
        high = level(smooth, region if self.previous else self.distance_mm < 10, 0.7)
        relative = ((smooth - low) / max(high - low, LEAST_CONTRAST)).clip(-1, 1.5)
        bright = ((smooth - low - 0.1) * 2.5).clip(0, 1)
        wide = self.blur(region, 9) if self.previous else self.distance_mm / 50
        least, mean = enclosure(bright * ((wide > 0.02 * wide.max()) if self.previous else self.distance_mm < 45))
        return [
            self.nt - self.nt[region].mean(),
            relative,
            self.blur(relative, 2.5),
            self.blur(relative, 6),
            np.minimum(smooth, 2.2),
            self.blur(bright, 4),
            self.blur(smooth < TISSUE_LEVEL, 4),
            self.asymmetry,
            self.blur(self.asymmetry, 5),
            least,
            mean,
            near,
            np.sqrt(wide),
            np.full_like(smooth, min(high - low, 1)),
        ]

    def grow(self, score: Array) -> Mask:
        """Patches join while their Nt is close to the region's and the SVM agrees; none joins through a thin neck."""
        score = self.blur(score.clip(-1.5, 1.5), 0.8) + np.float32(0 if self.previous else 0.25)
        joins = (score > 0) & (np.abs(self.nt - self.nt[self.region].mean()) <= NT_TOLERANCE)
        start = self.distance_mm < self.distance_mm.min() + 5
        solid = joins & (self.blur(joins, 2) > 0.65)
        bulk = touching(solid, start if (solid & start).any() else self.distance_mm < NECROSIS_MM)
        grown = joins & (self.blur(bulk, 2) > 0.04) if bulk.any() else touching(joins & (self.distance_mm < 12), start)
        return self.window.lift(conform(score, filled(grown) | self.at_seed))

    def summary(self, region: Mask) -> list[Array]:
        """What the colour is judged on: the region's mean texture, its brightness and its asymmetry."""
        inside = (self.window.shares(region) > 0.5) | self.at_seed
        values = self.image[inside]
        facts = [self.nt[inside].mean(), *np.quantile(values, [0.2, 0.8]).clip(0, 2.5), self.asymmetry[inside].mean()]
        facts += [np.log(region.volume_ml + 0.1), self.blur(inside, 4)[self.at_seed].mean()]
        return [np.array([fact], np.float32) for fact in facts]


def paper_features(image: Array) -> list[Array]:
    """The nine intensities of each pixel's patch, and its Nt."""
    padded, (height, width) = np.pad(image, [(0, 0), (1, 1), (1, 1)], mode="edge"), image.shape[1:]
    return [image, *(padded[:, y : y + height, x : x + width] for y, x in RING), transitions(image)]


def _as_published(job: Job, seed: Array) -> tuple[Mask, bool]:
    growth = Growth(Window.over(job.head, seed, REACH_MM, 1_000_000), seed, None)
    features = paper_features(growth.image)
    score = classify(job, "paper", features, growth.candidates)
    alike = np.abs(features[-1] - features[-1][growth.region].mean()) <= PAPER_NT_TOLERANCE
    grown = touching((alike & (score > 0)) | growth.at_seed, growth.at_seed)
    return growth.window.lift(grown - np.float32(0.5)), bool(score[grown].mean() > 0)


METHOD = Method(
    name="lbp",
    title="LBP region growing (seeds)",
    summary="Place a seed in each lesion. Red means that the texture resembles the tumour samples; it is no diagnosis.",
    run=run,
    needs=("seeds",),
    settings=(GENEROSITY, RECIPE),
    trainer="lbp",
)
