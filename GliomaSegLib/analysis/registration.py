"""Rigid registration of two scans of one head."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk  # noqa: N813

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.head import BRAIN_RADIUS_MM
from GliomaSegLib.io.images import to_image
from GliomaSegLib.mask import Mask
from GliomaSegLib.scan import Scan
from GliomaSegLib.window import Window

MOST_VOXELS = 500_000
FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
POOR_FIT = -0.12  # minus the mutual information; one head reaches about -0.5, unrelated noise 0
MIN_DISPLACEMENT_MM = 1.0  # below this, a displacement is within the registration's own error


def register(moving: Scan, fixed: Scan) -> Array:
    """The 4×4 matrix that takes a point of the moving scan to the same anatomy in the fixed one, in RAS."""
    images = _coarse(fixed), _coarse(moving)
    centres = [FLIP[:3, :3] @ scan.head.grid.to_ras(scan.head.centre) for scan in (fixed, moving)]
    attempts = []
    # The heads' centres mislead when one scan is cut off, and the headers when the patient lay elsewhere.
    for shift in centres[1] - centres[0], np.zeros(3):
        transform = sitk.Euler3DTransform(centres[0].tolist(), 0, 0, 0, shift.tolist())
        attempts.append((_optimise(*images, transform, [4], 2.0), transform))
    transform = min(attempts, key=lambda attempt: attempt[0])[1]
    if _optimise(*images, transform, [2, 1], 1.0) > POOR_FIT:
        raise GliomaSegError("The scans cannot be registered; check that they show the same head.")
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0))
    return FLIP @ np.linalg.inv(matrix) @ FLIP


def estimate_motion(moving: Scan, fixed: Scan) -> Array:
    """Return `register(moving, fixed)`, or the identity if the head moved by less than MIN_DISPLACEMENT_MM."""
    if moving.grid.same_as(fixed.grid) and np.array_equal(moving.voxels, fixed.voxels):
        return np.eye(4)
    matrix = register(moving, fixed)
    centre_ras = moving.head.grid.to_ras(moving.head.centre)
    points = centre_ras + BRAIN_RADIUS_MM * np.vstack([np.eye(3), -np.eye(3)])
    displacement_mm = np.linalg.norm(points @ matrix[:3, :3].T + matrix[:3, 3] - points, axis=1).max()
    return matrix if displacement_mm >= MIN_DISPLACEMENT_MM else np.eye(4)


def align_scan(moving: Scan, fixed: Scan) -> Scan:
    """Return `moving` with its grid rigidly aligned to `fixed`, or `moving` itself if they already agree.

    No voxel is resampled. Raises GliomaSegError if the scans cannot be registered.
    """
    try:
        matrix = estimate_motion(moving, fixed)
    except GliomaSegError as error:
        raise GliomaSegError(
            f"The {moving.sequence} scan cannot be registered to the {fixed.sequence} scan; "
            "check that they show the same head."
        ) from error
    if np.array_equal(matrix, np.eye(4)):
        return moving
    return replace(moving, grid=Grid(moving.grid.shape, matrix @ moving.grid.affine))


def moved(mask: Mask, matrix: Array) -> Mask:
    """The same voxels elsewhere; nothing is resampled, so the volume stays exact."""
    return Mask(mask.voxels, Grid(mask.grid.shape, matrix @ mask.grid.affine))


def carry(mask: Mask, earlier: Scan, later: Scan) -> Mask:
    """An earlier scan's mask at the same anatomy in a later scan, to refine with `guided`."""
    return Mask.union([moved(mask, register(earlier, later))], later.grid)


def _coarse(scan: Scan) -> sitk.Image:
    window = Window.over(scan.head, scan.head.grid.to_ras(scan.head.span), 10, MOST_VOXELS, finest_mm=2)
    return to_image(np.minimum(window.image(), 2), window.grid)


def _optimise(
    fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform, shrinks: list[int], step: float
) -> float:
    method, spacing = sitk.ImageRegistrationMethod(), min(fixed.GetSpacing())
    method.SetMetricAsMattesMutualInformation(24)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel([min(1, 25_000 * n**3 / fixed.GetNumberOfPixels()) for n in shrinks], 1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        step, step / 50, 100, relaxationFactor=0.6, gradientMagnitudeTolerance=1e-8
    )
    method.SetOptimizerScales([60.0**2] * 3 + [1.0] * 3)
    method.SetShrinkFactorsPerLevel(shrinks)
    method.SetSmoothingSigmasPerLevel([spacing * (n - 1) / 2 for n in shrinks])
    method.SetInitialTransform(transform, inPlace=True)
    try:
        method.Execute(fixed, moving)
    except RuntimeError:  # the scans do not overlap from this start
        return 0.0
    return float(method.GetMetricValue())
