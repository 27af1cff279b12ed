"""Finding a DICOM series and stacking its frames. pydicom reads the headers; ITK decodes the pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk  # noqa: N813
from pydicom import Dataset

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.io.dicom_files import (
    PREFIX_BYTES,
    Frame,
    frame_count,
    get_uids,
    guard_parsing,
    has_complete_pixel_data,
    have_same_plane_geometry,
    read_header,
)
from GliomaSegLib.limits import MAX_DICOM_FILES, check_voxels

NOT_SCANS = ("SEG", "RTDOSE", "RTSTRUCT", "SR", "PR", "KO")
POSITION_TOLERANCE = 0.1  # of the distance between slices


@dataclass(frozen=True, eq=False)
class Series:
    """The images of one series. In `frames` and `grid` they are in order along the slices' normal."""

    headers: list[Dataset]

    @property
    @guard_parsing()
    def modality(self) -> str:
        return str(self.headers[0].get("Modality", ""))

    @property
    def number(self) -> str:
        number = self.headers[0].get("SeriesNumber")
        return "" if number is None else _normalise_number(number)

    @property
    @guard_parsing()
    def uids(self) -> ScanIdentity:
        """The value for `Scan.uids`."""
        return get_uids(self.frames[0].header)

    @property
    @guard_parsing()
    def flags(self) -> tuple[str, ...]:
        """The value for `Scan.flags`: images that were not used, and properties that were assumed."""
        flags = []
        if unused_count := sum(map(frame_count, self.headers)) - len(self.frames):
            flags.append(f"{unused_count} localizer or non-magnitude image(s) in the DICOM series were not used.")
        if len(self.frames) == 1:
            flags.append(
                f"The DICOM series has only one slice, taken as {self.grid.spacing_mm[0]:g} mm thick; "
                "check that all its files were copied."
            )
        if self.modality not in ("MR", "OT", ""):
            flags.append(f"The DICOM series has modality {self.modality}, not MR; check that it is the intended scan.")
        return tuple(flags)

    def __str__(self) -> str:
        count = sum(map(frame_count, self.headers))
        return (
            f"{self.number or '?'} '{self.headers[0].get('SeriesDescription', '')}' ({self.modality}, {count} images)"
        )

    @cached_property
    @guard_parsing()
    def frames(self) -> list[Frame]:
        headers = [header for header in self.headers if not _has_image_type(header, "LOCALIZER")] or self.headers
        check_voxels([sum(map(frame_count, headers)), headers[0].Rows, headers[0].Columns], f"Series {self}")
        if _has_image_type(headers[0], "MOSAIC"):
            raise GliomaSegError(
                f"Series {self} is a mosaic (fMRI or diffusion); choose a FLAIR or contrast T1 series."
            )
        frames = [Frame(header, index) for header in headers for index in range(frame_count(header))]
        frames = [frame for frame in frames if frame.is_magnitude] or frames
        try:
            is_one_stack = have_same_plane_geometry(frames)
            heights = np.array([frame.position_lps for frame in frames]) @ np.cross(*frames[0].steps_lps[::-1])
        except (TypeError, ValueError) as error:
            self._check_pixel_data(headers)
            raise GliomaSegError(f"Series {self} has no position or pixel size; export it again as DICOM.") from error
        if not is_one_stack:
            self._check_pixel_data(headers)  # A file truncated within PixelSpacing also ends up here.
            raise GliomaSegError(f"Series {self} mixes orientations or sizes; put one stack in a folder of its own.")
        return [frames[index] for index in np.argsort(heights)]

    @cached_property
    @guard_parsing()
    def grid(self) -> Grid:
        first, positions = self.frames[0], np.array([frame.position_lps for frame in self.frames])
        if len(positions) == 1:
            return first.make_grid(1, first.normal_lps * (first.get_measure("SliceThickness") or 1))
        step = (positions[-1] - positions[0]) / (len(positions) - 1)
        self._check_even(positions, step)
        return first.make_grid(len(positions), step)

    def _check_even(self, positions: Array, step: Array) -> None:
        gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        if repeats := np.count_nonzero(gaps < 0.01):
            raise GliomaSegError(
                f"Series {self} holds several volumes (echoes, phases or times) on {len(positions) - repeats} slice "
                "positions; export the one to use alone."
            )
        errors_mm = np.linalg.norm(positions - positions[0] - np.arange(len(positions))[:, None] * step, axis=1)
        if errors_mm.max() > POSITION_TOLERANCE * np.linalg.norm(step):
            median_gap = np.quantile(gaps, 0.5, method="lower")
            index = int(np.abs(gaps - median_gap).round(2).argmax())
            raise GliomaSegError(
                f"Series {self} has a gap of {gaps[index]:.1f} mm after slice {index + 1}, where most are "
                f"{median_gap:.1f} mm; copy the missing slices, or load it in Slicer, which evens them out."
            )

    @guard_parsing()
    def voxels(self) -> Array:
        """Decode the rescaled values, shaped like `grid`, with colour components on a fourth axis."""
        indices_by_file = defaultdict(list)
        for index, frame in enumerate(self.frames):
            indices_by_file[frame.header.filename].append(index)
        voxels = np.empty(0)
        for indices in indices_by_file.values():
            frames = [self.frames[index] for index in indices]
            for index, pixels in zip(indices, self._decode_frames(frames), strict=True):
                dtype = np.promote_types(voxels.dtype, pixels.dtype) if voxels.size else pixels.dtype
                dtype = np.dtype(np.float32) if dtype.kind == "f" else dtype
                if not voxels.size:
                    voxels = np.zeros((len(self.frames), *pixels.shape), dtype)
                voxels = voxels.astype(dtype, copy=False)  # A slice's rescaling may need a wider type.
                voxels[index] = pixels
        return voxels

    def _decode_frames(self, frames: list[Frame]) -> Iterator[Array]:
        """Yield the rescaled pixels of `frames`, which are all in one file."""
        file_pixels, first = self._decode_file(frames[0].header), Frame(frames[0].header, 0)
        for frame in frames:
            pixels = file_pixels[frame.number]
            if frame.number and frame.rescale != first.rescale:  # ITK applies the first frame's to the whole file.
                (slope, intercept), (applied_slope, applied_intercept) = frame.rescale, first.rescale
                pixels = (pixels - applied_intercept) * (slope / applied_slope) + intercept
            yield pixels

    def _check_pixel_data(self, headers: list[Dataset]) -> None:
        for header in headers:
            if not has_complete_pixel_data(header):
                raise _make_damage_error(Path(str(header.filename)), self)

    def _decode_file(self, header: Dataset) -> Array:
        shape, path = (frame_count(header), *self.grid.shape[1:]), Path(str(header.filename))
        self._check_pixel_data([header])  # ITK would fill the remainder with zeros.
        try:
            pixels = sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
        except RuntimeError as error:
            raise _make_damage_error(path, self) from error
        if pixels.shape[:3] != shape:
            raise _make_damage_error(path, self)
        return pixels


@guard_parsing()
def find_series(path: Path, choice: str | None = None) -> Series:
    """Return the series in a directory tree, or the one that a file belongs to.

    Args:
        path: A directory, or one file of the series.
        choice: A SeriesNumber or SeriesInstanceUID; required if the directory holds several series.

    Raises:
        GliomaSegError: If no single series is selected, or a file of it is truncated or repeats a SOPInstanceUID.
    """
    choice = "" if choice is None else _normalise_number(choice)
    if path.is_dir():
        headers_by_series, other_files = _read_headers(path.rglob("*"), path)
    else:
        header = read_header(path)
        if header is None or not _is_scan(header):
            raise GliomaSegError(f"{path.name} is not a scan that can be read; give DICOM, NIfTI, NRRD or MetaImage.")
        uid = str(header.get("SeriesInstanceUID"))
        headers_by_series, other_files = {uid: [header]}, {}
        if frame_count(header) == 1:
            siblings, other_files = _read_headers(path.parent.glob("*"), path.parent)
            headers_by_series[uid] = siblings[uid]
    series = _select_series({uid: Series(headers) for uid, headers in headers_by_series.items()}, choice, path)
    _check_no_truncated_file(series, other_files)
    return _remove_copies(series)


@guard_parsing()
def series_files(path: Path) -> list[Path]:
    """The file and, if it is one slice of a scan, the others."""
    header = read_header(path)
    if header is None or not _is_scan(header):
        return [path]
    return sorted(Path(str(header.filename)) for header in find_series(path).headers)


def _read_headers(
    paths: Iterable[Path], directory: Path
) -> tuple[dict[str, list[Dataset]], dict[Path, Dataset | None]]:
    """Return the image headers by SeriesInstanceUID, and every other file with its header, if it has one."""
    files = []
    for count, path in enumerate(paths):
        if count >= MAX_DICOM_FILES:
            raise GliomaSegError(f"{directory} holds over {MAX_DICOM_FILES:,} files; choose one patient's folder.")
        if path.is_file():
            files.append(path)
    headers_by_series, other_files = defaultdict(list), {}
    for path in sorted(files):
        header = read_header(path)
        if header is not None and _is_scan(header):
            headers_by_series[str(header.get("SeriesInstanceUID"))].append(header)
        else:
            other_files[path] = header
    return headers_by_series, other_files


def _select_series(series_by_uid: dict[str, Series], choice: str, path: Path) -> Series:
    if not series_by_uid:
        raise GliomaSegError(f"{path} holds no DICOM images; choose a scan's file or its DICOM folder.")
    matches = [series for uid, series in series_by_uid.items() if choice in ("", uid, series.number)]
    if len(matches) == 1:
        return matches[0]
    listed = sorted(series_by_uid.items(), key=lambda item: item[1].number.zfill(9))
    is_ambiguous = len({series.number for series in series_by_uid.values()}) < len(series_by_uid)
    options = ", ".join(f"{uid}: {series}" if is_ambiguous else str(series) for uid, series in listed)
    cause = f"holds {len(series_by_uid)} series" if matches else f"holds no series {choice}"
    raise GliomaSegError(f"{path} {cause}; choose one with --series: {options}.")


def _check_no_truncated_file(series: Series, other_files: dict[Path, Dataset | None]) -> None:
    """Raise if a file beside the series' images may be one of them, truncated before its Rows and Columns.

    A missing first or last slice leaves no gap, so the positions cannot reveal it.
    """
    if not other_files:
        return
    first = series.headers[0]
    name_patterns = {_get_name_pattern(Path(str(header.filename))) for header in series.headers}
    directories = {directory for directory, _ in name_patterns}
    for path, header in other_files.items():
        if path.parent not in directories:
            continue
        try:
            with path.open("rb") as file:
                prefix = file.read(PREFIX_BYTES)
        except OSError:
            prefix = b""
        if prefix[128:] == b"DICM" or (header is not None and "SOPClassUID" in header):
            # A truncated UID is a prefix of the complete one, and a missing UID is the empty prefix.
            is_suspect = all(
                str(first.get(keyword)).startswith(_get_partial_uid(header, keyword))
                for keyword in ("SOPClassUID", "SeriesInstanceUID")
            )
        else:
            is_suspect = _get_name_pattern(path) in name_patterns and (len(prefix) < PREFIX_BYTES or not any(prefix))
        if is_suspect:
            raise _make_damage_error(path, series)


def _get_partial_uid(header: Dataset | None, keyword: str) -> str:
    if header is None:
        return ""
    try:
        return str(header.get(keyword) or header.file_meta.get(f"MediaStorage{keyword}") or "")
    except Exception:  # pydicom parses a value on first access, and a damaged one raises any exception.
        return ""


def _get_name_pattern(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(r"\d+", "0", path.name)


def _remove_copies(series: Series) -> Series:
    """Return `series` with one file for each SOPInstanceUID. Raise if files that share one are different images."""
    header_by_uid: dict[str, Dataset] = {}
    for header in series.headers:
        first = header_by_uid.setdefault(str(header.SOPInstanceUID), header)
        if first is not header and _get_image_key(first) != _get_image_key(header):
            raise GliomaSegError(
                f"Different images of series {series} share one SOPInstanceUID; "
                "export or anonymise the series again, with a unique UID for each image."
            )
    return Series(list(header_by_uid.values()))


def _get_image_key(header: Dataset) -> list[object]:
    position = Frame(header, 0).get("PlanePositionSequence", "ImagePositionPatient")
    return [position, *map(header.get, ("InstanceNumber", "EchoTime", "AcquisitionTime", "ImageType"))]


def _make_damage_error(path: Path, series: Series) -> GliomaSegError:
    return GliomaSegError(
        f"The file {path.name} of series {series} is damaged or cut off, so a slice is incomplete; copy it again."
    )


def _normalise_number(value: object) -> str:
    """Return `3` for `3.0` or `03`, as spreadsheets write a series number, and any other text unchanged."""
    text = str(value).strip()
    return str(int(match[1])) if (match := re.fullmatch(r"([-+]?\d{1,12})(?:[.,]0*)?", text)) else text


def _has_image_type(header: Dataset, image_type: str) -> bool:
    return image_type in (header.get("ImageType") or "")


def _is_scan(header: Dataset) -> bool:
    try:
        has_size = bool(header.get("Rows") and header.get("Columns"))
        return has_size and bool(header.get("SOPInstanceUID")) and header.get("Modality") not in NOT_SCANS
    except Exception:  # As in `_get_partial_uid`.
        return False
