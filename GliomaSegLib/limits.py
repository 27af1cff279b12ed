"""The largest inputs that are accepted. Each is checked before memory is spent."""

import math
from collections.abc import Sequence

from GliomaSegLib.errors import GliomaSegError

MAX_VOXELS = 400_000_000
MAX_PROMPTS = 200
MAX_LESIONS = 2_000
MAX_CASES = 100_000
MAX_DICOM_FILES = 50_000
MAX_SEGMENTS = 255
MAX_TEXT_BYTES = 64 << 20
MAX_MODEL_BYTES = 500 << 20


def check_voxels(shape: Sequence[int], name: str) -> None:
    if math.prod(shape) > MAX_VOXELS:
        size = "×".join(map(str, shape))
        raise GliomaSegError(f"{name} has {size} voxels, over the limit of {MAX_VOXELS:,}; crop or resample it.")


def check_segments(segment_count: int, name: str) -> None:
    if segment_count > MAX_SEGMENTS:
        raise GliomaSegError(f"{name} has {segment_count:,} segments, over the limit of {MAX_SEGMENTS}; use fewer.")


def check_lesions(count: int) -> None:
    if count > MAX_LESIONS:
        raise GliomaSegError(
            f"A mask has {count:,} separate parts, over the limit of {MAX_LESIONS:,}; remove the specks."
        )
