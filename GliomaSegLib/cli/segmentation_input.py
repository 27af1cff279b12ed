"""Reads the segmentations that a command's options name, and checks them against its scan."""

from argparse import Namespace
from pathlib import Path

from GliomaSegLib.cli.terminal import guard_output
from GliomaSegLib.geometry import Grid
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.io.images import existing, read_header, read_volume, suffix_of
from GliomaSegLib.io.segmentations import read_result
from GliomaSegLib.placement import can_verify_by_uids, place_on_grid, place_on_scan
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan, single_component


class ScanFile:
    """The scan of `--image`. Its voxels are read only if a segmentation's source cannot be checked without them.

    Any modality is accepted, since a segmentation may be exported on a planning CT.
    """

    def __init__(self, options: Namespace, scan: Scan | None = None) -> None:
        self._scan = scan
        path = existing(options.image)
        if scan is not None:
            self.grid, self._uids, self._flags = scan.grid, scan.uids, scan.flags
        elif suffix_of(path):
            header = read_header(path)
            self.grid, self._uids, self._flags = header.grid, ScanIdentity(), header.flags
            self._read_voxels = lambda: read_volume(path).voxels
        else:
            from GliomaSegLib.io.dicom_series import find_series

            series = find_series(path, options.series)
            self.grid, self._uids, self._flags = series.grid, series.uids, tuple(series.flags)
            self._read_voxels = series.voxels

    def read_result(self, path: Path, labels: str | None, ignore_source: bool) -> Result:
        return read_result(path, self.grid, labels=labels, ignore_source=ignore_source, identity=self._uids)

    def place_result(self, result: Result, name: str = "The segmentation") -> Result:
        """Return `place_on_scan`'s result, with the flags of the scan's file."""
        result = result.with_flags(*self._flags)
        if can_verify_by_uids(result, self.grid, self._uids):
            return place_on_grid(result, self.grid, name)
        if self._scan is None:
            self._scan = Scan(single_component(self._read_voxels(), "The scan"), self.grid, uids=self._uids)
        return place_on_scan(result, self._scan, name)


def read_segmentation(options: Namespace, scan: Scan | None = None) -> tuple[Result, Grid | None]:
    """Return the selected segments, placed on the scan of `--image` if there is one, and that scan's grid.

    The caller prints the result's flags, and passes `scan` if it has read it already.
    """
    guard_output(options)
    if not options.image:
        result = read_result(options.segmentation, labels=options.labels, ignore_source=options.ignore_source)
        return result.only(options.segment), None
    scan_file = ScanFile(options, scan)
    result = scan_file.read_result(options.segmentation, options.labels, options.ignore_source)
    return scan_file.place_result(result.only(options.segment)), scan_file.grid


def read_reference(options: Namespace, grid: Grid | None, scan: Scan | None = None) -> Result:
    """Return every segment of `options.reference`, placed on `scan` if it is given."""
    labels = getattr(options, "reference_labels", None)
    result = read_result(
        options.reference,
        grid,
        labels=labels,
        ignore_source=options.ignore_source,
        identity=scan.uids if scan else None,
    )
    return result if scan is None else place_on_scan(result, scan, "The reference")
