"""Reads scans and volume files, choosing the reader by the file's extension. No reader's library is imported early."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array, Grid
from GliomaSegLib.io import nifti, nrrd
from GliomaSegLib.io.volume import BLOCK_BYTES, Volume, VolumeHeader
from GliomaSegLib.io.volume import damaged as damaged
from GliomaSegLib.limits import MAX_DICOM_FILES, check_segments
from GliomaSegLib.scan import CT_REFUSAL, Scan, single_component

if TYPE_CHECKING:
    import SimpleITK as sitk  # noqa: N813

NIFTI_SUFFIXES = (".nii", ".nii.gz")
NRRD_SUFFIXES = (".nrrd", ".nhdr")
SUFFIXES = (*NIFTI_SUFFIXES, *NRRD_SUFFIXES, ".mha", ".mhd")


def suffix_of(path: Path) -> str | None:
    """Return the extension in lower case, if it is that of a volume file other than DICOM."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix) and not path.is_dir()), None)


def existing(path: str | Path) -> Path:
    if not Path(path).exists():
        raise GliomaSegError(f"{path} does not exist; check the path.")
    return Path(path)


def files_of(path: Path) -> list[Path]:
    """Every file that the contents of a scan, mask or prompt may come from."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file())
    if suffix_of(path) in (".mhd", ".nhdr"):
        return [path, *_find_data_files(path)]
    if suffix_of(path) or path.suffix.lower() in (".json", ".fcsv", ".csv", ".tsv", ".xlsx", ".npz"):
        return [path]
    from GliomaSegLib.io.dicom_series import series_files

    return series_files(path)


def read_scan(path: str | Path, sequence: str = "flair", series: str | None = None) -> Scan:
    """An MR scan from a file or a DICOM folder. `series` is a DICOM series' number or UID."""
    path = existing(path)
    if suffix := suffix_of(path):
        volume = read_volume(path)
        modality = _get_modality(volume.header, path.with_name(path.name[: -len(suffix)] + ".json"))
        if "Segment0_ID" in volume.header:
            raise GliomaSegError(f"{path.name} is a segmentation, not a scan; choose the MR volume.")
        if modality.upper() in ("CT", "MET_MOD_CT"):
            raise GliomaSegError(CT_REFUSAL.format(path.name))
        return Scan(single_component(volume.voxels, path.name), volume.grid, sequence, flags=volume.flags)
    from GliomaSegLib.io.dicom_series import find_series

    found = find_series(path, series)
    if found.modality == "CT":
        raise GliomaSegError(CT_REFUSAL.format(path.name))
    voxels = single_component(found.voxels(), path.name)
    return Scan(voxels, found.grid, sequence, flags=tuple(found.flags), uids=found.uids)


def write_scan(scan: Scan, path: str | Path, overwrite: bool = False) -> None:
    """Write `scan` as NIfTI."""
    nifti.write_volume(scan.voxels, scan.grid, Path(path), overwrite)


def read_grid(path: str | Path, series: str | None = None) -> Grid:
    """Where a scan's voxels lie, from its header alone."""
    path = existing(path)
    if suffix_of(path):
        return read_header(path).grid
    from GliomaSegLib.io.dicom_series import find_series

    return find_series(path, series).grid


def read_header(path: Path) -> VolumeHeader:
    """Return a volume file's header, after checking the volume's size against the limits and the file's length."""
    if suffix_of(path) in NIFTI_SUFFIXES:
        return nifti.read_header(path)
    if header := _parse_supported_nrrd(path):
        return nrrd.read_header(header)
    from GliomaSegLib.io import itk_volumes

    return itk_volumes.read_header(path, [path, *_find_data_files(path)])


def read_volume(path: Path) -> Volume:
    """Return a volume file's contents. Raise GliomaSegError if it is too large, truncated or fails its checksum."""
    if suffix_of(path) in NIFTI_SUFFIXES:
        return nifti.read_volume(path)
    if header := _parse_supported_nrrd(path):
        return nrrd.read_volume(header)
    from GliomaSegLib.io import itk_volumes

    return itk_volumes.read_volume(path, [path, *_find_data_files(path)])


def to_image(voxels: Array, grid: Grid) -> "sitk.Image":
    import SimpleITK as sitk  # noqa: N813

    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetDirection((LPS_TO_RAS @ grid.axes[::-1].T).ravel().tolist())
    image.SetOrigin((LPS_TO_RAS @ grid.affine[:3, 3]).tolist())
    return image


def _parse_supported_nrrd(path: Path) -> nrrd.NrrdHeader | None:
    if suffix_of(path) not in NRRD_SUFFIXES:
        return None
    header = nrrd.parse_header(path)
    check_segments(sum(bool(re.fullmatch(r"Segment\d+_ID", key)) for key in header.values), path.name)
    return header if header.is_supported else None


def _find_data_files(path: Path) -> list[Path]:
    """Return the existing files that a NRRD or MetaImage header names: one file, a LIST, or a numbered pattern."""
    with path.open("rb") as file:
        match = re.search(rb"(?ims)^(?:ElementDataFile *=|data ?file:) *([^\r\n]*)(.*)", file.read(BLOCK_BYTES))
    if not match or match[1].strip().upper() == b"LOCAL":
        return []
    names = [match[1].strip()]
    if names[0].startswith(b"LIST"):
        names = match[2].splitlines()
    elif pattern := re.match(rb"([^%]*%\d{0,2}d[^% ]*) +(\d{1,9}) +(\d{1,9}) +(-?[1-9]\d{0,8})", names[0]):
        first, last, step = map(int, pattern.groups()[1:])
        names = [pattern[1] % index for index in range(first, last + step // abs(step), step)[:MAX_DICOM_FILES]]
    paths = [path.parent / os.fsdecode(name.strip()) for name in names[:MAX_DICOM_FILES]]
    return [data_path for data_path in paths if os.path.isfile(data_path)]  # noqa: PTH113  # no error for any name


def _get_modality(header: dict[str, str], sidecar: Path) -> str:
    for key, value in header.items():
        if re.fullmatch(r"(dicom.)?modality|(dicom.)?0008.0060", key, re.IGNORECASE):
            return value.strip()
    try:
        return str(json.loads(sidecar.read_bytes())["Modality"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
