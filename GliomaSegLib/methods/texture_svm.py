"""`texture-svm`: one labelled slice teaches a Gaussian-kernel SVM the rest of the scan (doi:10.21037/qims-20-783)."""

import numpy as np
from scipy import ndimage

from GliomaSegLib.geometry import Array
from GliomaSegLib.libraries import require
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import GENEROSITY, RECIPE, Job, Method
from GliomaSegLib.morphology import blur, conform, filled, main_parts, touching
from GliomaSegLib.result import Segment
from GliomaSegLib.section import Section
from GliomaSegLib.svm import gaussian, rows, spaced
from GliomaSegLib.window import Window

MOST_VOXELS = 250_000
TUMOUR_SAMPLES = 400
# How much each feature counts in the kernel. Edges and stripes say less about the next slice than brightness does.
FEATURE_WEIGHTS = np.array([1, 0.3, 0.3, 0.1, 1, 0.7, 1, 0.3], np.float32)
KERNEL_GAMMA = 0.15
NEAR_MM = 20.0  # healthy samples come from this close to the labelled tumour


def run(job: Job) -> list[Segment]:
    head, labelled = job.head, job.prompts.labelled
    assert labelled is not None
    section = Section.of_mask(labelled, head.grid)
    reach_mm = 1.4 * section.radius_mm + 8
    corners = [box.corners_ras() for box in job.prompts.boxes] or [section.reach_ras(reach_mm)]
    window = Window.over(head, np.concatenate([*corners, section.reach_ras(0)]), 15, MOST_VOXELS)
    if job.as_published:
        window = Window.over(
            head, np.concatenate(corners if job.prompts.boxes else [head.grid.to_ras(head.span)]), 15, 4 * MOST_VOXELS
        )
    height, inside = section.locate(window.grid)
    alignment = np.abs(window.grid.axes @ section.normal)
    on_slice = np.abs(height) <= alignment @ window.step_mm / 2 + 0.01
    tumour = on_slice & (inside >= min(0.0, inside[on_slice].max()))
    job.progress(0.1, "Measuring texture")
    features = texture_features(window.image(), window.step_mm, int(alignment.argmax()))
    job.progress(0.5, "Learning from the slice")
    others = on_slice & ~tumour & (job.as_published | (inside > -NEAR_MM))
    score = _learn(features, tumour, others, job.as_published) + np.float32(job.settings["generosity"] / 2)
    for_boxes = [box.depth_mm(window.grid) for box in job.prompts.boxes]
    allowed = np.max(for_boxes, 0) > -2 if for_boxes else np.abs(height) < (np.inf if job.as_published else reach_mm)
    if job.as_published:
        found = filled(main_parts((score > 0) & allowed, np.ones_like(score)))
        return [Segment.tumour(job.scan.sequence, window.lift(conform(score, found)))]
    score = _with_shape(score, np.abs(height), inside, section.radius_mm, window.step_mm)
    score[on_slice] = np.where(tumour, 1, -1)[on_slice]
    found, opening_mm = (score > 0) & allowed, min(2.0, section.half_width_mm / 5)
    bulk = touching(found & (blur(found, opening_mm, window.step_mm) > 0.65), tumour)
    found = filled(found & (blur(bulk, opening_mm, window.step_mm) > 0.05))
    return [Segment.tumour(job.scan.sequence, Mask.union([window.lift(conform(score, found)), labelled], head.grid))]


def texture_features(image: Array, step_mm: Array, normal: int) -> list[Array]:
    """The image, Sobel, Gabor, Canny, two Gaussian blurs, median and variance, in slices across the axis `normal`."""
    slices = np.ascontiguousarray(np.moveaxis(image, normal, 0))
    flat = np.array([1, *np.delete(step_mm, normal)])
    sheet = slices.reshape(-1, slices.shape[2])  # one call for all slices; the seams lie in the window's margin
    mean, square = (ndimage.uniform_filter(values, (1, 3, 3)) for values in (slices, slices * slices))
    phase = np.add.outer(*(np.arange(n) * step for n, step in zip(slices.shape[1:], flat[1:], strict=True))) * (
        np.pi / 6
    )
    detail = slices - blur(slices, (0, 2, 2), flat)
    features = [
        slices,
        np.hypot(ndimage.sobel(sheet, 0), ndimage.sobel(sheet, 1)),
        np.hypot(*(blur(detail * wave(phase), (0, 2, 2), flat) for wave in (np.cos, np.sin))),
        require("skimage.feature").canny(sheet, low_threshold=0.15, high_threshold=0.3),
        blur(slices, (0, 1.5, 1.5), flat),
        blur(slices, (0, 4, 4), flat),
        ndimage.median_filter(slices, (1, 3, 3)),
        np.sqrt(np.maximum(square - mean * mean, 0)),
    ]
    return [np.ascontiguousarray(np.moveaxis(each.reshape(slices.shape), 0, normal), np.float32) for each in features]


def _learn(features: list[Array], tumour: Array, others: Array, as_published: bool) -> Array:
    """Train on the slice's tumour and twice as many other pixels, and judge every voxel."""
    inner = spaced(tumour, TUMOUR_SAMPLES)
    outer = spaced(others, max(2 * len(inner), 40))
    if not len(outer):
        return np.ones(tumour.shape, np.float32)
    chosen, samples = np.concatenate([inner, outer]), rows(features, np.arange(tumour.size))
    weights = np.sqrt(1 / 8) if as_published else FEATURE_WEIGHTS * np.sqrt(KERNEL_GAMMA)
    samples -= samples[chosen].mean(0)
    samples *= weights / (samples[chosen].std(0) + 1e-3)
    balance = {1: max(1.0, len(outer) / len(inner) / 2)}
    machine = (
        require("sklearn.svm")
        .SVC(gamma=1.0, class_weight=balance)
        .fit(samples[chosen], (np.arange(len(chosen)) < len(inner)).astype(int))
    )
    coefficients = np.append(machine.dual_coef_, machine.intercept_).astype(np.float32)
    return gaussian(machine.support_vectors_.astype(np.float32), coefficients, samples).reshape(tumour.shape)


def _with_shape(score: Array, height_mm: Array, inside_mm: Array, radius_mm: float, step_mm: Array) -> Array:
    """Lean towards a dome over the labelled shape, less firmly with the distance from it. This finds the last slices."""
    away = height_mm / np.float32(radius_mm + 3)
    dome_mm = inside_mm - 0.6 * radius_mm * away**2
    lean = (dome_mm / (4 + 0.5 * height_mm)).clip(-3, 1.5)
    return blur(score.clip(-1.2, 1.2), min(1.5, radius_mm / 6), step_mm) + 0.6 * lean + 0.05


METHOD = Method(
    name="texture-svm",
    title="Texture SVM (one labelled slice)",
    summary="Paint the tumour on its largest slice, in any plane. A box is optional.",
    run=run,
    needs=("labelled",),
    accepts=("boxes",),
    settings=(GENEROSITY, RECIPE),
    libraries=("sklearn", "skimage"),
)
