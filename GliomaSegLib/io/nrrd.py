"""NRRD as Slicer writes it: one file, raw or gzip, with `space directions`. ITK reads the other variants.

Reading and writing it here spares most commands the import of SimpleITK, and opens any path on Windows. pynrrd would
drop the non-ASCII characters of segment names, and inflates without a bound.
"""

import gzip
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array, Grid
from GliomaSegLib.io.atomic import writing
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

DTYPES = {
    "signed char": "i1", "unsigned char": "u1", "short": "i2", "unsigned short": "u2", "int": "i4", "unsigned int": "u4",
    "long long int": "i8", "unsigned long long int": "u8", "float": "f4", "double": "f8",
} | {name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")}  # fmt: skip
SPACE_TO_RAS = {"left-posterior-superior": LPS_TO_RAS, "right-anterior-superior": np.eye(3)}


@dataclass(frozen=True)
class NrrdHeader:
    """`fields` are the format's own, with lower-case names and no spaces in them; `values` are the key/value pairs."""

    path: Path
    fields: dict[str, str]
    values: dict[str, str]
    data_offset: int

    @property
    def is_supported(self) -> bool:
        return (
            self.fields.get("encoding") in ("raw", "gzip", "gz")
            and self.fields.get("type") in DTYPES
            and self.fields.get("space") in SPACE_TO_RAS
            and bool(re.fullmatch(r"(none)?(\([^()]*\)){3}", self.fields.get("spacedirections", "").replace(" ", "")))
            and not self.fields.keys() & {"datafile", "byteskip", "lineskip"}
        )


def parse_header(path: Path) -> NrrdHeader:
    """Return the header of any NRRD file. Raise GliomaSegError if it is malformed or too large."""
    fields, values = {}, {}
    with path.open("rb") as file:
        if not file.readline(16).startswith(b"NRRD"):
            raise damaged(path)
        while line := file.readline(MAX_HEADER_BYTES).rstrip(b"\r\n").decode(errors="replace"):
            if file.tell() > MAX_HEADER_BYTES:
                raise GliomaSegError(f"{path.name} has a header over the limit of 16 MB; save it with fewer fields.")
            if match := re.fullmatch(r"(?s)([^#].*?):([= ])(.*)", line):
                key, separator, value = match.groups()
                if separator == "=":
                    values[key] = re.sub(r"\\([n\\])", lambda escape: escape[1].replace("n", "\n"), value)
                else:
                    fields[key.lower().replace(" ", "")] = value.strip()
        return NrrdHeader(path, fields, values, file.tell())


def read_header(header: NrrdHeader) -> VolumeHeader:
    """Return the geometry of a supported file, after checking its size against the limits and the file's length."""
    path, fields = header.path, header.fields
    try:
        sizes = _get_sizes(header)
        if len(sizes) != 3 + fields["spacedirections"].startswith("none"):
            raise damaged(path)
        check_dimensions(path, sizes[-3:], math.prod(sizes[:-3]))
        expected_bytes = math.prod(sizes) * np.dtype(DTYPES[fields["type"]]).itemsize
        check_stored_size(path, expected_bytes, path.stat().st_size - header.data_offset, fields["encoding"] != "raw")
        vectors = re.findall(r"\(([^()]*)\)", fields["spacedirections"] + fields.get("spaceorigin", "(0,0,0)"))
        affine = np.eye(4)
        affine[:3] = SPACE_TO_RAS[fields["space"]] @ np.array([text.split(",") for text in vectors], float).T
    except PARSING_ERRORS as error:
        raise damaged(path) from error
    return VolumeHeader(Grid(tuple(sizes[:-4:-1]), affine[:, [2, 1, 0, 3]]), header.values)


def read_volume(header: NrrdHeader) -> Volume:
    grid = read_header(header).grid
    dtype = np.dtype(DTYPES[header.fields["type"]]).newbyteorder(">" if header.fields.get("endian") == "big" else "<")
    shape = (*grid.shape, *(size for size in _get_sizes(header)[:-3] if size > 1))
    with header.path.open("rb") as file:
        file.seek(header.data_offset)
        try:
            voxels = read_array(
                file if header.fields["encoding"] == "raw" else gzip.GzipFile(fileobj=file), shape, dtype
            )
        except (*PARSING_ERRORS, gzip.BadGzipFile) as error:
            raise damaged(header.path) from error
    return Volume(voxels, grid, header.values)


def write_volume(voxels: Array, grid: Grid, values: Mapping[str, str], path: Path, overwrite: bool) -> None:
    """Write unsigned integer `voxels` with the key/value pairs `values`. A fourth axis is a list of layers."""
    has_layers = voxels.ndim == 4
    *directions, origin = (
        f"({','.join(map(repr, vector))})" for vector in (LPS_TO_RAS @ grid.affine[:3, [2, 1, 0, 3]]).T.tolist()
    )
    fields = {
        "type": {1: "unsigned char", 2: "unsigned short", 4: "unsigned int"}[voxels.itemsize],
        "dimension": voxels.ndim,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, voxels.shape[3:] + grid.shape[::-1])),
        "space directions": ("none " if has_layers else "") + " ".join(directions),
        "kinds": ("list " if has_layers else "") + "domain domain domain",
        "endian": "little",
        "encoding": "gzip",
        "space origin": origin,
    }
    lines = ["NRRD0004", *(f"{key}: {value}" for key, value in fields.items())]
    lines += [
        f"{key}:=" + value.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", " ")
        for key, value in values.items()
    ]
    with writing(path, overwrite) as temporary_path, temporary_path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode(errors="replace"))
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
            stream.write(np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<")).data)


def _get_sizes(header: NrrdHeader) -> list[int]:
    return [int(size) for size in header.fields["sizes"].split()]
