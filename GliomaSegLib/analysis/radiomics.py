"""Shape, first-order and texture features by IBSI definitions, computed by pictologics."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from GliomaSegLib.analysis.values import Undefined, Value, shown
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import reorient
from GliomaSegLib.libraries import require
from GliomaSegLib.mask import Mask
from GliomaSegLib.placement import check_source
from GliomaSegLib.result import Segment
from GliomaSegLib.scan import Scan


@dataclass(frozen=True)
class Feature:
    segment: str = shown("Segment")
    family: str = shown("Family")
    feature: str = shown("Feature")
    value: Value = shown("Value", 4)
    settings: str = shown("Settings")


def radiomics(scan: Scan, segments: Sequence[Segment], bins: int = 32, voxel_mm: float = 0) -> list[Feature]:
    """Intensities are the scan's own, cut into a fixed number of `bins`. `voxel_mm` resamples to cubes; 0 does not."""
    if not (2 <= bins <= 1024 and (voxel_mm == 0 or 0.3 <= voxel_mm <= 10)):
        raise GliomaSegError(
            "Radiomics needs 2 to 1024 bins and voxels of 0.3 to 10 mm (or 0 to keep them); correct that."
        )
    check_source(segments, scan.identity)
    os.environ.setdefault("PICTOLOGICS_DISABLE_WARMUP", "1")  # it would compile filters that are not used here
    version = require("pictologics").__version__
    grid = f"resampled linearly to {voxel_mm:g} mm" if voxel_mm else "own voxels"
    settings = f"pictologics {version}; {grid}; {bins} bins (fixed number); 3D, directions merged; no normalisation"
    features = []
    for segment in segments:
        mask = Mask.union([segment.mask], scan.grid)
        reason = "the segment lies outside the scan" if segment.mask else "the segment is empty"
        with warnings.catch_warnings(action="ignore"):
            families = _families(scan, mask, bins, voxel_mm) if mask else {}
        features += [Feature(segment.name, "all", "all", Undefined(reason), settings)] * (not families)
        for family, values in families.items():
            for name, value in values.items():
                defined = float(value) if np.isfinite(value) else Undefined("too few voxels or grey levels")
                features.append(Feature(segment.name, family, name, defined, settings))
    return features


def _families(scan: Scan, mask: Mask, bins: int, voxel_mm: float) -> dict[str, dict[str, float]]:
    from pictologics import Image, features, preprocessing

    region = scan.grid.region(scan.grid.to_index(mask.grid.corners_ras()), 2 * scan.grid.spacing_mm + voxel_mm)
    voxels, grid = reorient(scan.voxels[region], scan.grid.crop(region))
    image, inside = (
        Image(np.ascontiguousarray(array.T), tuple(grid.spacing_mm[::-1]), (0.0, 0.0, 0.0))
        for array in (voxels.astype(float), mask.on(grid).astype(np.uint8))
    )
    if voxel_mm:
        image = preprocessing.resample_image(image, (voxel_mm,) * 3)
        inside = preprocessing.resample_image(inside, (voxel_mm,) * 3, mask_threshold=0.5)
    chosen = inside.array > 0
    if not chosen.any():
        return {"all": {"all": np.nan}}
    found = {
        "shape": features.calculate_morphology_features(inside, image),
        "first order": features.calculate_intensity_features(image.array[chosen]),
    }
    if np.ptp(image.array[chosen]) == 0:
        return found | {"histogram": {"all": np.nan}, "texture": {"all": np.nan}}
    levels = preprocessing.discretise_image(image, "FBN", inside, n_bins=bins).array
    return found | {
        "histogram": features.calculate_intensity_histogram_features(levels[chosen], bins),
        "texture": features.calculate_all_texture_features(levels, inside.array, bins),
    }
