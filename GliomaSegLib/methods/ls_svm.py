"""`ls-svm`: a least-squares SVM on each voxel's 26 neighbours, then morphology (doi:10.5220/0008019304570463)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import GENEROSITY, RECIPE, Job, Method
from GliomaSegLib.morphology import enclosure, local_mean
from GliomaSegLib.prompts import Box
from GliomaSegLib.result import Segment
from GliomaSegLib.section import Section
from GliomaSegLib.svm import fit_least_squares, linear, rows, spaced
from GliomaSegLib.voi import SLACK_MM, Voi

PASSES = 3
ENTROPY_BINS = 6
BAND_MM = 4.0
PAPER_PIXEL_MM = 0.47


def run(job: Job) -> list[Segment]:
    head, labelled = job.head, job.prompts.labelled
    section = Section.of_mask(labelled, head.grid) if labelled else None
    lesions = [labelled] if labelled else []
    boxes: list[Box | None] = [*job.prompts.boxes] or [None]
    for n, box in enumerate(boxes):
        job.progress(n / len(boxes), f"Lesion {n + 1} of {len(boxes)}")
        study = Study.of(head, box, section)
        if job.as_published:
            score = _as_published(study, job.weights("paper"))
        else:
            score = None
            for stage in range(PASSES):
                weights = job.weights(f"{'same' if study.section else 'other'}{stage}")
                score = study.decide(study.features(score), weights, job.settings["generosity"])
        assert score is not None
        lesions.append(study.voi.window.lift(score))
    return [Segment.tumour(job.scan.sequence, Mask.union(lesions, head.grid))]


def paper_features(image: Array) -> list[Array]:
    """The voxel and its 26 neighbours; then the mean, variance, skewness, kurtosis and entropy of those 27."""
    padded = np.pad(image, 1, mode="edge")
    k, j, i = image.shape
    neighbours = [padded[a : a + k, b : b + j, c : c + i] for a, b, c in product(range(3), repeat=3)]
    square = image * image
    mean, second, third, fourth = map(local_mean, (image, square, square * image, square * square))
    mean2 = mean * mean
    variance = np.maximum(second - mean2, 0)
    floored = variance + 0.01
    skewness = (third - mean * (3 * second - 2 * mean2)) / (floored * np.sqrt(floored))
    kurtosis = (fourth - 4 * mean * third + mean2 * (6 * second - 3 * mean2)) / (floored * floored)
    bins = (image * (ENTROPY_BINS / 2) + (ENTROPY_BINS - 1) / 4).clip(0, ENTROPY_BINS - 1)
    entropy = np.zeros_like(image)
    for n in range(ENTROPY_BINS):
        share = local_mean(np.maximum(0, 1 - np.abs(bins - n)))
        entropy -= share * np.log2(share + 1e-6)
    return [*neighbours, mean, variance, skewness, kurtosis, entropy]


@dataclass(frozen=True, eq=False)
class Study:
    """One VoI, with the labelled slice if that passes through it."""

    voi: Voi
    section: Section | None

    @classmethod
    def of(cls, head: Head, box: Box | None, section: Section | None) -> "Study":
        if box is None:
            assert section is not None
            return cls(Voi.of_section(head, section), section)
        study = cls(Voi.of_box(head, box), section)
        crosses = section and (study.labels[1] & (study.voi.depth_mm > 0)).any()
        return study if crosses else cls(study.voi, None)

    @cached_property
    def place(self) -> tuple[Array, Array]:
        assert self.section is not None
        return self.section.locate(self.voi.window.grid)

    @cached_property
    def labels(self) -> tuple[Array, Array]:
        """The labelled slice's voxels, and the tumour among them."""
        assert self.section is not None
        window, (height, inside) = self.voi.window, self.place
        on_slice = np.abs(height) <= np.abs(window.grid.axes @ self.section.normal) @ window.step_mm / 2 + 0.01
        return on_slice, on_slice & (inside > 0)

    def learn_slice(self, features: list[Array], band_mm: float, ridge: float) -> Array:
        """The paper's same-case mode: an LS-SVM trained on a band along the labelled contour."""
        (on_slice, tumour), band = self.labels, np.abs(self.place[1]) < band_mm
        inner, outer = spaced(tumour & band, 1000), spaced(on_slice & ~tumour & band, 1000)
        if not (len(inner) and len(outer)):
            return np.zeros_like(features[0])
        count = max(len(inner), len(outer))
        chosen = np.concatenate([np.resize(inner, count), np.resize(outer, count)])
        return linear(fit_least_squares(rows(features, chosen), np.arange(2 * count) < count, ridge), features)

    @cached_property
    def fixed(self) -> list[Array]:
        """The features that every pass uses: the paper's, then the wider surroundings."""
        voi = self.voi
        relative = voi.relative(self.labels[1] if self.section else None).clip(-1, 1.5)
        mirror = voi.blur(voi.window.mirrored().image(), 2)
        features = [
            *paper_features(relative),
            *self._surroundings(relative),
            (voi.smooth - mirror).clip(-0.5, 0.5),
            voi.smooth.clip(0.3, 0.7),
            voi.centrality.clip(-0.3, 0.6),
            voi.centrality.clip(-0.3, 0.1),
            voi.depth_mm.clip(-4, 4),
        ]
        if self.section:
            height, inside = self.place
            taught = self.learn_slice(features[27:-3], 3 * BAND_MM, ridge=0.05).clip(-1, 1)
            away = np.abs(height) / np.float32(self.section.radius_mm + 2)
            dome = inside + self.section.radius_mm * (np.sqrt(np.maximum(1 - away**2, 0)) - 1)
            features += [taught, voi.blur(taught, 2), taught * np.exp(-away), np.tanh(dome / 6), np.minimum(away, 1.5)]
            features += [np.tanh(inside / (1 + np.abs(height) / 2)) * np.exp(-np.abs(height) / mm) for mm in (3, 10)]
        return features

    def _surroundings(self, values: Array) -> list[Array]:
        scale = min(1.0, self.voi.size_mm / 30)
        bright = (2 * values).clip(0, 1)
        least, mean = enclosure(bright * (self.voi.centrality > -0.15))
        blurs = [self.voi.blur(bright, sigma_mm * scale) for sigma_mm in (2, 5)]
        dark = (-values).clip(0, 1)
        return [bright, *blurs, least, mean, mean**3, dark, dark * mean, self.voi.blur(least, 3 * scale)]

    def features(self, previous: Array | None) -> list[Array]:
        if previous is None:
            return self.fixed
        voi, lesion = self.voi, previous > 0
        scale, relative = min(1.0, voi.size_mm / 30), voi.relative(lesion).clip(-1, 1.5)
        near, wide = voi.blur(lesion, 2 * scale), voi.blur(lesion, 5 * scale)
        adjoining = np.minimum(4 * wide, 1)
        bright = (2 * relative).clip(0, 1) * adjoining
        return [
            *self.fixed,
            relative,
            near,
            wide,
            adjoining,
            bright,
            relative.clip(-1, 0) * adjoining,
            *enclosure(bright),
        ]

    def decide(self, features: list[Array], weights: Array, generosity: float = 0) -> Array:
        score = linear(weights, features) + np.float32(generosity / 4)
        if self.section:
            on_slice, tumour = self.labels
            score[on_slice] = np.where(tumour, 1, -1)[on_slice]
        return self.voi.tidy(score, opening_mm=1.2, closing_mm=1.5)


def _as_published(study: Study, weights: Array) -> Array:
    """Then each slice drops parts under five of the paper's pixels, and is closed with a disc of ten in radius."""
    voi, features = study.voi, paper_features(study.voi.window.image() - 1)
    score = study.learn_slice(features, BAND_MM, ridge=1e-3) if study.section else linear(weights, features)
    found, step_mm = (score > 0) & (voi.depth_mm > 0), voi.window.step_mm[1:]
    radius_mm = 10 * PAPER_PIXEL_MM
    for plane in found:
        labels, _ = ndimage.label(plane)
        plane &= (np.bincount(labels.ravel()) * step_mm.prod() >= 5 * PAPER_PIXEL_MM**2)[labels]
        if plane.any():
            grown = np.pad(ndimage.distance_transform_edt(~plane, step_mm) <= radius_mm, 1)
            plane |= ndimage.distance_transform_edt(grown, step_mm)[1:-1, 1:-1] > radius_mm
    return (found & (voi.depth_mm > -SLACK_MM)) - np.float32(0.5)


METHOD = Method(
    name="ls-svm",
    title="LS-SVM (volume of interest)",
    summary="Draw a box round the lesion. A labelled slice, if you add one, teaches it this very case.",
    run=run,
    needs=("boxes", "labelled"),
    settings=(GENEROSITY, RECIPE),
    trainer="ls_svm",
)
