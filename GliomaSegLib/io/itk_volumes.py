"""MetaImage, and the NRRD variants that `nrrd` does not support, through ITK."""

import math
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk  # noqa: N813

from GliomaSegLib.geometry import LPS_TO_RAS, Grid
from GliomaSegLib.io.volume import BLOCK_BYTES, Volume, VolumeHeader, check_dimensions, check_stored_size, damaged

HEADER_PATTERN = rb"(?s).*?(\r?\n\r?\n|ElementDataFile *=[^\n]*\n|\Z)"
COMPRESSED_PATTERN = rb"(?im)^(encoding: gz|CompressedData *= *True)"


def read_header(path: Path, files: Sequence[Path]) -> VolumeHeader:
    """`files` are `path` and the data files that it names."""
    return _open_reader(path, files)[1]


def read_volume(path: Path, files: Sequence[Path]) -> Volume:
    reader, header = _open_reader(path, files)
    try:
        _verify_checksums(path, files)
        image = reader.Execute()
    except (RuntimeError, zlib.error) as error:
        raise damaged(path) from error
    component_shape = [count for count in [image.GetNumberOfComponentsPerPixel()] if count > 1]
    voxels = np.asarray(_ItkBufferView(image)).reshape(*header.grid.shape, *component_shape)
    return Volume(voxels, header.grid, header.fields)


class _ItkBufferView:
    """Exposes an image's buffer to numpy and keeps the image alive, which saves a copy of the scan."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        self.__array_interface__ = sitk.GetArrayViewFromImage(image).__array_interface__


def _open_reader(path: Path, files: Sequence[Path]) -> tuple[sitk.ImageFileReader, VolumeHeader]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if path.suffix.lower() in (".mha", ".mhd") else "NrrdImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except (RuntimeError, TypeError) as error:
        raise damaged(path) from error
    size, component_count = reader.GetSize(), reader.GetNumberOfComponents()
    check_dimensions(path, size, component_count)
    is_compressed = bool(re.search(COMPRESSED_PATTERN, _read_header_bytes(path)))
    check_stored_size(
        path, math.prod(size) * component_count, sum(file.stat().st_size for file in files), is_compressed
    )
    direction = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))[:3, :3]
    affine = np.eye(4)
    affine[:3] = LPS_TO_RAS @ np.column_stack([direction * reader.GetSpacing()[:3], reader.GetOrigin()[:3]])
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.isascii()}
    return reader, VolumeHeader(Grid(size[2::-1], affine[:, [2, 1, 0, 3]]), fields)


def _read_header_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        match = re.match(HEADER_PATTERN, file.read(BLOCK_BYTES))
    return match[0] if match else b""


def _verify_checksums(path: Path, files: Sequence[Path]) -> None:
    """Raise zlib.error if compressed data is truncated or fails its checksum, both of which ITK ignores."""
    header = _read_header_bytes(path)
    if not re.search(COMPRESSED_PATTERN, header) or re.search(rb"(?im)^(line ?skip:|HeaderSize *=) *[1-9]", header):
        return
    for data_path in files[1:] or [path]:
        with data_path.open("rb") as file:
            file.seek(len(header) if data_path == path else 0)
            stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            while not stream.eof and (block := file.read(1 << 16)):
                stream.decompress(block)
            if not stream.eof:
                raise zlib.error
