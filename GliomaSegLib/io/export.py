"""Writing a result in the format that another program wants."""

from pathlib import Path

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.segmentations import flag_losses, flag_shear, write_label_map, write_result
from GliomaSegLib.libraries import require
from GliomaSegLib.result import Result

ENDINGS = {
    ".nrrd": "nrrd",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".stl": "stl",
    ".seg.dcm": "seg",
    ".rt.dcm": "rtstruct",
}
STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def format_of(path: Path, kind: str | None = None) -> str:
    if kind in ("seg", "rtstruct"):
        return kind
    named = next((name for ending, name in ENDINGS.items() if path.name.lower().endswith(ending)), None)
    if not named or kind not in (None, named):
        raise GliomaSegError(
            f"{path.name} does not name its format; end it with .seg.nrrd, .nii.gz, .stl, .seg.dcm or .rt.dcm."
        )
    return named


def export(
    result: Result,
    path: str | Path,
    kind: str | None = None,
    *,
    dicom: str | Path | None = None,
    series: str | None = None,
    overwrite: bool = False,
) -> tuple[str, ...]:
    """Write `result` on its grid, in the format that the extension of `path` names.

    DICOM SEG and RTSTRUCT refer to the scan's series in the directory `dicom`.

    Returns:
        Flags about this export, such as a clipped part; those of `result` are not repeated.
    """
    path = Path(path)
    kind = format_of(path, kind)
    if kind not in ("nrrd", "nifti") and not any(segment.mask for segment in result.segments):
        raise GliomaSegError("The segmentation is empty, so there is nothing to export in that format; use .seg.nrrd.")
    if kind in ("seg", "rtstruct"):
        from GliomaSegLib.io.dicom_export import write_dicom

        flags = write_dicom(result, kind, dicom, series, path, overwrite)
    else:
        flags = flag_losses(result)
        {"nrrd": write_result, "nifti": write_label_map, "stl": _write_stl}[kind](
            result.with_flags(*flags), path, overwrite
        )
        if kind == "nifti":
            flags += flag_shear(result.grid)
    return tuple(flag for flag in flags if flag not in result.flags)


def _write_stl(result: Result, path: Path, overwrite: bool) -> None:
    """One closed surface round all the segments, in LPS millimetres as Slicer expects."""
    mask = result.mask
    vertices, faces, *_ = require("skimage.measure").marching_cubes(np.pad(mask.voxels, 1).astype(np.float32), 0.4999)
    corners = (mask.grid.to_ras(vertices - 1) @ LPS_TO_RAS)[faces]
    if np.linalg.det(corners - corners[0, 0]).sum() < 0:
        corners = corners[:, ::-1]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles = np.zeros(len(faces), STL_TRIANGLE)
    triangles["corners"] = corners
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    with writing(path, overwrite) as scratch:
        scratch.write_bytes(b"GliomaSeg SPACE=LPS".ljust(80) + len(faces).to_bytes(4, "little") + triangles.tobytes())
