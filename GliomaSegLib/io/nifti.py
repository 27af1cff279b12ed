"""NIfTI-1 and NIfTI-2. nibabel parses the header; the volume is placed where Slicer places it.

The choice between the sform and the qform follows ITK's `NiftiImageIO::SetImageIOOrientationFromNIfTI`.
"""

import gzip
import math
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid, is_orthogonal
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.nibabel_import import import_nibabel
from GliomaSegLib.io.volume import (
    MAX_HEADER_BYTES,
    PARSING_ERRORS,
    Volume,
    VolumeHeader,
    check_dimensions,
    check_stored_size,
    damaged,
    read_array,
)

EXTENSION_KEY = "GliomaSeg"
EXTENSION_PREFIX = b"GliomaSeg:"
COMMENT_EXTENSION_CODE = 6
SCANNER_CODE = 1
MM_PER_UNIT = {1: 1000.0, 3: 0.001}
NIFTI_1_HEADER_BYTES, NIFTI_2_HEADER_BYTES = 348, 540
MAX_NIFTI_1_SIZE = 32767


def read_header(path: Path) -> VolumeHeader:
    with _open_nifti(path) as (_, _, header):
        return header


def read_volume(path: Path) -> Volume:
    """Return the rescaled voxels, indexed (k, j, i). Only `path` is opened, and any gzip checksum is verified."""
    with _open_nifti(path) as (stream, fields, header):
        component_shape = [size for size in fields.get_data_shape()[4:5] if size > 1]
        voxels = read_array(stream, (*component_shape, *header.grid.shape), fields.get_data_dtype())
    if component_shape:
        voxels = np.moveaxis(voxels, 0, -1)
    if voxels.dtype.names:  # RGB or RGBA
        return Volume(structured_to_unstructured(voxels), header.grid, header.fields, header.flags)
    slope, intercept = (float(fields[key]) if np.isfinite(fields[key]) else 0.0 for key in ("scl_slope", "scl_inter"))
    if (slope or 1, intercept) != (1, 0):
        scaled = np.empty(voxels.shape, np.float64 if voxels.dtype == np.float64 else np.float32)
        for index, plane in enumerate(voxels):  # In double precision, as ITK does, without a second large array.
            scaled[index] = plane.astype(float) * (slope or 1) + intercept
        voxels = scaled
    return Volume(voxels, header.grid, header.fields, header.flags)


def write_volume(voxels: Array, grid: Grid, path: Path, overwrite: bool, record: str = "") -> None:
    """Write `voxels`, compressed if `path` ends in .gz, with `record` in a comment extension.

    A sheared grid is written as an sform alone, because a qform would place it elsewhere.
    """
    nibabel = import_nibabel()
    affine = grid.affine[:, [2, 1, 0, 3]]
    image_type = nibabel.Nifti1Image if max(grid.shape) <= MAX_NIFTI_1_SIZE else nibabel.Nifti2Image
    image = image_type(voxels.T, affine, dtype=voxels.dtype)
    image.set_sform(affine, SCANNER_CODE)
    image.set_qform(affine, SCANNER_CODE if is_orthogonal(grid.axes) else 0)
    image.header.set_xyzt_units("mm")
    if record:
        extension = nibabel.nifti1.Nifti1Extension(COMMENT_EXTENSION_CODE, EXTENSION_PREFIX + record.encode())
        image.header.extensions.append(extension)
    with writing(path, overwrite) as temporary_path, temporary_path.open("wb") as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
                image.to_stream(stream)
        else:
            image.to_stream(file)


@contextmanager
def _open_nifti(path: Path) -> Iterator[tuple[BufferedIOBase, Any, VolumeHeader]]:
    """Yield the stream at its first voxel, nibabel's header and ours."""
    nibabel = import_nibabel()
    with ExitStack() as stack:
        stream: Any = stack.enter_context(path.open("rb"))
        is_compressed = stream.peek(2)[:2] == b"\x1f\x8b"
        if is_compressed:
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
        try:
            block = stream.read(NIFTI_1_HEADER_BYTES)
            is_version_2 = NIFTI_2_HEADER_BYTES in (*struct.unpack("<i", block[:4]), *struct.unpack(">i", block[:4]))
            if is_version_2:
                block += stream.read(NIFTI_2_HEADER_BYTES - NIFTI_1_HEADER_BYTES)
            # Unchecked, because nibabel's checks repair pixdim and the codes, and log to stderr.
            fields = (nibabel.Nifti2Header if is_version_2 else nibabel.Nifti1Header)(block, check=False)
            if fields["magic"] not in (b"n+1", b"n+2"):
                raise damaged(path)
            size, dtype = fields.get_data_shape(), fields.get_data_dtype()
            check_dimensions(path, [*size[:4], *size[5:]], math.prod(size[4:5]))
            if dtype.kind not in "iuf" and not dtype.names:
                raise GliomaSegError(f"{path.name} holds {dtype} values; give a volume of real numbers.")
            offset = max(int(fields["vox_offset"]), len(block) + 4)
            if offset > MAX_HEADER_BYTES:
                raise GliomaSegError(f"{path.name} has a header over the limit of 16 MB; remove its extensions.")
            check_stored_size(path, offset + math.prod(size) * dtype.itemsize, path.stat().st_size, is_compressed)
            record = _find_record(stream.read(offset - len(block)), fields.endianness)
            affine, flags = _get_affine(fields, size[:3])
            grid = Grid(size[2::-1], affine[:, [2, 1, 0, 3]])
            yield stream, fields, VolumeHeader(grid, {EXTENSION_KEY: record} if record else {}, flags)
        except (
            *PARSING_ERRORS,
            gzip.BadGzipFile,
            struct.error,
            nibabel.wrapstruct.WrapStructError,
            nibabel.spatialimages.HeaderDataError,
        ) as error:
            raise damaged(path) from error


def _find_record(extensions: bytes, byte_order: str) -> str:
    """Return the text of our extension. Those of other programs are skipped undecoded, so that none can fail."""
    start = 4
    while start + 8 <= len(extensions) and (size := struct.unpack_from(f"{byte_order}i", extensions, start)[0]) >= 8:
        if extensions.startswith(EXTENSION_PREFIX, start + 8):
            return extensions[start + 8 + len(EXTENSION_PREFIX) : start + size].rstrip(b"\0").decode(errors="replace")
        start += size
    return ""


def _get_affine(fields: Any, size: tuple[int, ...]) -> tuple[Array, tuple[str, ...]]:
    """Return the matrix from (i, j, k) to RAS millimetres, and flags for a header that programs read differently."""
    pixdim = fields["pixdim"][1:4].astype(float)
    spacing = np.where(np.isfinite(pixdim) & (pixdim != 0), pixdim, 1.0)  # as niftilib repairs it
    sform = fields.get_sform() if fields["sform_code"] > 0 else None
    if sform is not None and not (np.isfinite(sform).all() and abs(np.linalg.det(sform)) > 1e-30):
        sform = None
    qform = _get_qform(fields, np.abs(spacing)) if fields["qform_code"] > 0 else None
    flags = []
    affine: Array | None
    if sform is None and qform is None:
        flags.append("A NIfTI header has no orientation, so left and right may be swapped; it was placed as in Slicer.")
        affine = np.diag([-1.0, -1.0, 1.0, 1.0])
    elif sform is not None and (qform is None or (fields["sform_code"] == SCANNER_CODE and _is_unsheared(sform))):
        affine = sform
    else:
        affine = qform
    assert affine is not None
    # Compared before the spacing is replaced, so that a sform that disagrees with pixdim gets one flag.
    if (
        sform is not None
        and qform is not None
        and (distance := _measure_distance(sform, qform, size)) > 0.5 * np.abs(spacing).min()
    ):
        flags.append(
            f"A NIfTI header's sform and qform differ by up to {distance:.3g} mm; the "
            f"{'sform' if affine is sform else 'qform'} was used, as in Slicer, but other programs may use the other."
        )
    # ITK takes the origin and the directions from the chosen form, and the spacing, with its sign, from pixdim.
    placed = affine.copy()
    placed[:3, :3] *= spacing / np.linalg.norm(affine[:3, :3], axis=0)
    if affine is sform and not _is_unsheared(sform):
        placed = sform  # Slicer refuses such a file, so the sform applies as the standard defines it.
    elif not flags and (distance := _measure_distance(placed, affine, size)) > 0.1 * np.abs(spacing).min():
        flags.append(
            f"A NIfTI header's pixdim and {'sform' if affine is sform else 'qform'} differ by up to {distance:.3g} mm; "
            "pixdim was used, as in Slicer, so check the voxel size, on which volumes depend."
        )
    if np.abs(spacing - pixdim).max(initial=0, where=np.isfinite(pixdim)) and placed is not sform:
        flags.append("A NIfTI header has no voxel size, so 1 mm was assumed, as in Slicer; volumes may be wrong.")
    unit_mm = MM_PER_UNIT.get(int(fields["xyzt_units"]) & 7, 1.0)
    if unit_mm != 1:
        flags.append(
            "A NIfTI header's units are not millimetres; as in Slicer, its voxel size and origin were converted."
        )
    return np.diag([unit_mm] * 3 + [1.0]) @ placed, tuple(flags)


def _get_qform(fields: Any, spacing: Array) -> Array:
    """Return the qform, repaired as niftilib repairs it where nibabel would raise."""
    repaired = fields.copy()
    repaired["pixdim"][:4] = [-1 if fields["pixdim"][0] < 0 else 1, *spacing]
    keys = ("quatern_b", "quatern_c", "quatern_d")
    norm = math.hypot(*(float(fields[key]) for key in keys))
    for key in keys:
        repaired[key] = fields[key] / max(norm, 1)
    return repaired.get_qform()


def _is_unsheared(affine: Array) -> bool:
    return is_orthogonal((affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)).T)


def _measure_distance(left: Array, right: Array, size: tuple[int, ...]) -> float:
    """Return the largest distance between the positions that two affines give one voxel."""
    return float(np.linalg.norm(Grid(size, left).corners_ras() - Grid(size, right).corners_ras(), axis=1).max())
