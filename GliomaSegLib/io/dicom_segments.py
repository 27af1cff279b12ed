"""Reads the segments of a DICOM file: a SEG or an RTSTRUCT."""

from pathlib import Path

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Grid
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.io.dicom_files import guard_parsing, is_truncated, read_header
from GliomaSegLib.io.dicom_rtstruct import read_rtstruct
from GliomaSegLib.io.dicom_seg import read_seg
from GliomaSegLib.result import Result


def read_dicom_segments(path: Path, grid: Grid | None, identity: ScanIdentity | None = None) -> Result:
    """Return every segment, unclipped, with the scan that the file refers to as its `source`.

    `grid` and `identity` describe the scan that the caller will use, if any. They supply the pixel size and slice
    spacing that the file lacks; `placement.place_on_scan` checks that the two belong together.
    """
    header = read_header(path)
    with guard_parsing(path.name):
        if header is None or header.get("Modality") not in ("SEG", "RTSTRUCT"):
            raise GliomaSegError(
                f"{path.name} is not a segmentation; give .seg.nrrd, a label map, DICOM SEG or RTSTRUCT."
            )
        if is_truncated(header):
            raise EOFError
        return read_seg(path, header, grid) if header.Modality == "SEG" else read_rtstruct(header, grid, identity)
