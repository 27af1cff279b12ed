"""Reads the attributes of a single DICOM file, with bounded memory, and checks that its pixel data is complete."""

import struct
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.filereader import read_dataset
from pydicom.multival import MultiValue
from pydicom.pixels.utils import get_expected_length
from pydicom.uid import DeflatedExplicitVRLittleEndian

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array, Grid
from GliomaSegLib.identity import ScanIdentity, hash_uid
from GliomaSegLib.sequences import SEQUENCE_KEYWORDS

PREFIX_BYTES = 132  # the preamble and "DICM"
MAX_INFLATED_BYTES = 256 << 20
MAX_PIXEL_PADDING = 0.1  # fraction of the expected length
UNDEFINED_LENGTH = 0xFFFFFFFF
PARSE_ERRORS = (
    AttributeError,
    BytesLengthException,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)
NON_MAGNITUDE_TYPES = {"PHASE", "REAL", "IMAGINARY", "P", "R", "I"}
FUNCTIONAL_GROUP_BY_KEYWORD = {
    "RepetitionTime": "MRTimingAndRelatedParametersSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "InversionTimes": "MRModifierSequence",
    "AcquisitionContrast": "MRImageFrameTypeSequence",
    "ContrastBolusAgentAdministered": "ContrastBolusUsageSequence",
}


@contextmanager
def guard_parsing(name: str = "A file of the DICOM series") -> Iterator[None]:
    """Turn a parse error into a GliomaSegError about `name`, and silence pydicom's warnings, which quote values.

    pydicom parses an element on first access, so any code that reads attributes needs this context or decorator.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except PARSE_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # from the file system, not from pydicom
            raise
        raise GliomaSegError(f"{name} is damaged, cut off or incomplete; copy or export it again.") from error


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a classic or multi-frame image. `number` is its zero-based index in the file."""

    header: Dataset
    number: int

    @cached_property
    def _functional_groups(self) -> list[Dataset]:
        per_frame = self.header.get("PerFrameFunctionalGroupsSequence") or []
        own = [per_frame[self.number]] if self.number < len(per_frame) else []
        return [*own, *(self.header.get("SharedFunctionalGroupsSequence") or [])]

    def get(self, group: str, keyword: str, default: Any = None) -> Any:
        """Return an attribute from the frame's functional `group`, the shared one, or the top level of the header."""
        items = [item for groups in self._functional_groups for item in groups.get(group) or []]
        for dataset in (*items, self.header):
            if (value := dataset.get(keyword)) is not None and value != "":
                return value
        return default

    @cached_property
    def position_lps(self) -> Array:
        return np.array(self.get("PlanePositionSequence", "ImagePositionPatient"), float).reshape(3)

    @cached_property
    def steps_lps(self) -> Array:
        """The offsets from one row to the next and from one column to the next, as a 2×3 array."""
        cosines = np.array(self.get("PlaneOrientationSequence", "ImageOrientationPatient"), float).reshape(2, 3)
        return cosines[::-1] * np.array(self.get("PixelMeasuresSequence", "PixelSpacing"), float).reshape(2, 1)

    @property
    def normal_lps(self) -> Array:
        normal = np.cross(*self.steps_lps[::-1])
        return normal / np.linalg.norm(normal)

    @property
    def rescale(self) -> tuple[float, float]:
        group = "PixelValueTransformationSequence"
        return float(self.get(group, "RescaleSlope", 1)), float(self.get(group, "RescaleIntercept", 0))

    @property
    def is_magnitude(self) -> bool:
        """False for the phase, real and imaginary images that a scanner may store in the same series."""
        component = self.get("MRImageFrameTypeSequence", "ComplexImageComponent")
        return NON_MAGNITUDE_TYPES.isdisjoint(
            [component] if component else list(self.header.get("ImageType") or [])[2:4]
        )

    def get_measure(self, keyword: str) -> float:
        """Return the magnitude of SliceThickness or SpacingBetweenSlices in mm, or 0 if it is missing."""
        return abs(float(self.get("PixelMeasuresSequence", keyword, 0)))

    def make_grid(self, slice_count: int, slice_step_lps: Array) -> Grid:
        """Return the grid of a stack whose first slice is this frame."""
        affine = np.eye(4)
        affine[:3] = LPS_TO_RAS @ np.column_stack([slice_step_lps, *self.steps_lps, self.position_lps])
        return Grid((slice_count, self.header.Rows, self.header.Columns), affine)


def frame_count(header: Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def have_same_plane_geometry(frames: Sequence[Frame]) -> bool:
    """Return whether all frames have one size, orientation and pixel spacing, apart from rounding."""
    steps = np.array([frame.steps_lps for frame in frames])
    sizes = {(frame.header.Rows, frame.header.Columns) for frame in frames}
    return len(sizes) == 1 and np.allclose(steps, steps[0], atol=1e-3)


def read_header(path: Path) -> Dataset | None:
    """Return a DICOM file's attributes, with long values deferred; None if it is not DICOM or cannot be parsed.

    Raises:
        GliomaSegError: If the file is deflated and its contents exceed MAX_INFLATED_BYTES.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            with path.open("rb") as file:
                prefix = file.read(PREFIX_BYTES)
                has_preamble = prefix[128:] == b"DICM"
                if not has_preamble and prefix[:2] not in (b"\x02\x00", b"\x08\x00"):
                    return None
                file.seek(PREFIX_BYTES if has_preamble else 0)
                is_deflated = _check_inflated_size(file, path)
            if not is_deflated:
                return pydicom.dcmread(path, defer_size=4096, force=True)
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            header.buffer, header.filename = None, str(path)  # Releases the inflated copy of the file.
            return header
    except GliomaSegError:
        raise
    except Exception:  # A parser given arbitrary bytes raises any exception.
        return None


def _check_inflated_size(file: BinaryIO, path: Path) -> bool:
    """Return whether `file`, positioned at its meta information, is deflated. pydicom inflates without a limit."""
    start = file.tell()
    if DeflatedExplicitVRLittleEndian.encode() not in file.read(1 << 16):
        return False
    file.seek(start)
    meta = read_dataset(file, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") != DeflatedExplicitVRLittleEndian:
        return False
    stream, inflated_bytes = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not stream.eof and (block := file.read(4096)):
        inflated_bytes += len(stream.decompress(block))
        if inflated_bytes > MAX_INFLATED_BYTES:
            raise GliomaSegError(
                f"{path.name} is a deflated DICOM file that expands beyond the limit of {MAX_INFLATED_BYTES >> 20} MB; "
                "move it elsewhere, or save it uncompressed."
            )
    return True


def has_complete_pixel_data(header: Dataset) -> bool:
    """Return whether the file holds PixelData of the length that its rows, columns, frames and bit depth imply."""
    if header.file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        header = pydicom.dcmread(str(header.filename), force=True)
    element = header.get_item("PixelData", keep_deferred=True)
    if not isinstance(element, RawDataElement) or _is_element_truncated(element, header):
        return False
    if (
        element.length == UNDEFINED_LENGTH
    ):  # Encapsulated: pydicom found the delimiter, and the decoder checks the rest.
        return True
    try:
        expected_bytes = get_expected_length(header)
    except (AttributeError, TypeError):
        return False
    return expected_bytes <= element.length <= expected_bytes * (1 + MAX_PIXEL_PADDING) + 1


def is_truncated(header: Dataset) -> bool:
    """Return whether the file ends within its last element, whose partial value pydicom would accept."""
    element = header.get_item(max(header.keys()), keep_deferred=True)
    return isinstance(element, RawDataElement) and _is_element_truncated(element, header)


def _is_element_truncated(element: RawDataElement, header: Dataset) -> bool:
    if element.length in (0, UNDEFINED_LENGTH):
        return False
    if element.value is None:  # deferred
        return element.value_tell + element.length > Path(str(header.filename)).stat().st_size
    return len(element.value) < element.length


def make_identity(header: Dataset, series_uid: object, frame_of_reference_uid: object) -> ScanIdentity:
    """Return the digests of the two UIDs, either of which may be None.

    The frame of reference is hashed with `header`'s PatientID, since some anonymisers give all patients one UID.
    """
    patient_id = str(header.get("PatientID") or "").strip()
    return ScanIdentity(
        series=hash_uid(str(series_uid or "")),
        frame_of_reference=hash_uid(f"{frame_of_reference_uid}\\{patient_id}" if frame_of_reference_uid else ""),
    )


def get_uids(header: Dataset) -> ScanIdentity:
    """Return the UID digests of the series that an image belongs to."""
    return make_identity(header, header.get("SeriesInstanceUID"), header.get("FrameOfReferenceUID"))


@guard_parsing()
def read_uids(path: Path) -> ScanIdentity:
    """Return `Scan.uids` from one file of a series; an empty identity if `path` is not readable DICOM."""
    return get_uids(read_header(path) or Dataset())


def read_sequence_tags(path: Path) -> dict[str, Any]:
    """Return the `tags` of `sequences.infer_sequence` from one file of a series; empty if it is not readable DICOM."""
    frame, tags = Frame(read_header(path) or Dataset(), 0), {}
    for keyword in SEQUENCE_KEYWORDS:
        with suppress(GliomaSegError), guard_parsing():  # A malformed value is no evidence.
            value = frame.get(FUNCTIONAL_GROUP_BY_KEYWORD.get(keyword, "MRModifierSequence"), keyword)
            if value is not None:
                tags[keyword] = list(value) if isinstance(value, MultiValue) else value
    return tags
