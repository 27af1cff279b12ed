"""The contents of a volume file, and the checks that every format's reader shares."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.limits import check_voxels

BEST_DEFLATE_RATIO = 1032
BLOCK_BYTES = 1 << 20
MAX_HEADER_BYTES = 16 << 20
PARSING_ERRORS = (ArithmeticError, EOFError, LookupError, TypeError, ValueError, zlib.error)


@dataclass(frozen=True, eq=False)
class VolumeHeader:
    """`fields` are the file's free-form keys and values; `flags` are warnings about its geometry."""

    grid: Grid
    fields: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Volume:
    """A file's contents. Components, if there are several, are along a fourth axis."""

    voxels: Array
    grid: Grid
    header: dict[str, str]
    flags: tuple[str, ...] = ()


def damaged(path: Path) -> GliomaSegError:
    return GliomaSegError(f"{path.name} is damaged, cut off or not what its name says; copy or export it again.")


def check_dimensions(path: Path, size: Sequence[int], component_count: int = 1) -> None:
    """Raise GliomaSegError unless `size`, fastest axis first, describes one 3D volume within the limits."""
    if min(*size, component_count) < 1:
        raise damaged(path)
    if (volume_count := math.prod(size[3:])) > 1:
        raise GliomaSegError(
            f"{path.name} holds {volume_count} volumes in a fourth dimension; save the one to use alone."
        )
    check_voxels([*size[:3], component_count] if component_count > 1 else size[:3], path.name)
    if len(size) < 3:
        raise GliomaSegError(f"{path.name} is a 2D image; give the whole 3D volume.")


def check_stored_size(path: Path, expected_bytes: int, stored_bytes: int, is_compressed: bool) -> None:
    """Raise GliomaSegError, before any allocation, if `stored_bytes` cannot hold `expected_bytes`."""
    if expected_bytes > stored_bytes * (BEST_DEFLATE_RATIO if is_compressed else 1):
        raise damaged(path)


def read_array(stream: BufferedIOBase, shape: Sequence[int], dtype: np.dtype) -> Array:
    """Return the next values of `stream` in native byte order. Raise EOFError if it ends first.

    One further read makes a gzip stream verify its checksum.
    """
    values = np.empty(shape, dtype)
    buffer = values.reshape(-1).view(np.uint8).data
    for start in range(0, len(buffer), BLOCK_BYTES):
        block = buffer[start : start + BLOCK_BYTES]
        if stream.readinto(block) != len(block):
            raise EOFError
    stream.read(BLOCK_BYTES)
    return values if dtype.isnative else values.byteswap(inplace=True).view(dtype.newbyteorder("="))
