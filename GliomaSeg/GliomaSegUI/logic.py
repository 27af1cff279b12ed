"""Everything that the panel does, for the Python console. Measurements are made in world space."""

import datetime
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import slicer

from GliomaSegLib.analysis.disease import check_result
from GliomaSegLib.analysis.values import as_pairs, as_table
from GliomaSegLib.errors import Cancelled, GliomaSegError
from GliomaSegLib.method import Progress
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.plausibility import flag_implausible
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import YELLOW
from GliomaSegUI import install
from GliomaSegUI.markups import addMarkup, promptsOf
from GliomaSegUI.runners import Written
from GliomaSegUI.segmenting import Segmenting
from GliomaSegUI.segments import Choice, fill, newSegmentation, nodeOf, resultOf
from GliomaSegUI.sources import findSourceVolume, readResult, readResultOnScan, readTumour
from GliomaSegUI.spaces import Node
from GliomaSegUI.tables import addChart, addTable
from GliomaSegUI.volumes import (
    checkScanNode,
    dicomFileOf,
    getScanOfAnySequence,
    getStoredFileName,
    moveScanToWorld,
    scanOf,
    sequenceOf,
)

DIAMETERS = "GliomaSeg.diameters"
MOST_DRAWN_LESIONS = 10
CAVITY, REFERENCE = "The cavity", "The reference"

type Date = str | datetime.date


class GliomaSegLogic(Segmenting):
    """A segmentation is a node, or a (node, segment name) pair. `table` is the table node of the latest analysis."""

    table: Node = None
    chart: Node = None

    def compare(
        self, segmentation: Choice, reference: Choice, tolerance_mm: float = 1.0, lesions: str = "glioma"
    ) -> Any:
        """Also shows the agreed, missed and extra voxels, and jumps to the worst slice."""
        from GliomaSegLib.analysis.compare import compare, differences, select_comparable

        result, referenceResult = readResult(nodeOf(segmentation)), readResult(nodeOf(reference))
        mask, referenceMask, flags = select_comparable(
            result, referenceResult, _getSegmentKeys(segmentation), _getSegmentKeys(reference)
        )
        install.ensureLibraries(["skimage"])

        def work(_progress: Progress) -> Any:
            allFlags = tuple(dict.fromkeys([*flags, *flag_implausible(mask), *flag_implausible(referenceMask)]))
            comparison = replace(compare(mask, referenceMask, tolerance_mm, lesions), flags=allFlags)
            return comparison, differences(mask, referenceMask)

        def finish(outcome: Any) -> Any:
            comparison, parts = outcome
            self.table = addTable("Comparison", ("Measure", "Value"), as_pairs(comparison))
            fill(newSegmentation("Differences"), parts)
            if comparison.worst_slice_ras is not None:
                slicer.modules.markups.logic().JumpSlicesToLocation(*comparison.worst_slice_ras.tolist(), False)
            self.reportFlags(comparison.flags)
            return comparison

        return self.run(work, finish)

    def tryAll(self, volume: Node, reference: Choice, **prompts: Any) -> Any:
        """Rank every method that the prompts allow; each result gets its own node."""
        from GliomaSegLib.evaluation.ranking import try_all

        scan = _getScanFor(volume, reference)
        scanPrompts = promptsOf(volume, scan, **prompts)
        truth = readTumour(reference, volume, scan, REFERENCE, isReference=True)
        allowed = [method for method in map(method_named, NAMES) if not method.missing(scanPrompts.given())]
        install.ensureLibraries(["skimage", *(library for method in allowed for library in method.libraries)])

        def finish(trials: Any) -> Any:
            for trial in trials:
                if trial.result:
                    self.show(trial.result, volume, trial.method).GetDisplayNode().SetVisibility(trial is trials[0])
            self.reportFlags([*truth.flags, *(f"Reference: {flag}" for flag in flag_implausible(truth.mask, scan))])
            return self._tabulate("Methods ranked", trials)

        return self.run(lambda progress: try_all(scan, scanPrompts, truth.mask, progress=progress), finish)

    def measure(self, segmentation: Choice, criteria: str = "rano", cavity: Choice = None) -> Any:
        """Also draws the largest lesions' diameters as lines, in place of those that it drew before."""
        from GliomaSegLib.analysis.measure import measure_result

        node, scan = nodeOf(segmentation), None
        if volume := findSourceVolume(segmentation):
            scan = moveScanToWorld(getScanOfAnySequence(volume), volume)
            result = readResultOnScan(segmentation, volume, scan, None)
            cavityResult = readResultOnScan(cavity, volume, scan, None, CAVITY) if cavity else None
        else:
            result, cavityResult = readResult(segmentation), readResult(cavity) if cavity else None
        install.ensureLibraries(["skimage"])

        def finish(measurements: Any) -> Any:
            _drawDiameters(node, measurements.lesions)
            self.table = addTable("Measurements", *measurements.table())
            self.reportFlags(measurements.flags)
            return measurements

        return self.run(lambda _: measure_result(result, criteria, cavityResult, scan), finish)

    def splitCore(self, volume: Node, core: Choice, whole: Choice = None) -> Node:
        """A new node with the enhancing and non-enhancing parts; with `whole`, a FLAIR mask, also the oedema.

        If the scan that `whole` was made on is in the scene, it is registered to `volume` first.
        """
        from GliomaSegLib.analysis.subregions import split_result

        scan, space = _getScanFor(volume, core), volume.GetParentTransformNode()
        result = readResultOnScan(core, volume, scan, space)
        wholeResult, wholeScan = readResult(whole, space) if whole else None, None
        if whole and (wholeVolume := findSourceVolume(whole)) not in (None, volume):
            wholeScan = getScanOfAnySequence(wholeVolume)
            wholeResult = readResultOnScan(whole, wholeVolume, wholeScan, wholeVolume.GetParentTransformNode())
        return self.run(
            lambda _: split_result(result, scan, wholeResult, wholeScan),
            lambda parts: self.show(parts, volume, "parts"),
        )

    def radiomics(self, volume: Node, segmentation: Choice, bins: int = 32, voxel_mm: float = 0) -> Any:
        from GliomaSegLib.analysis.radiomics import radiomics

        scan = moveScanToWorld(getScanOfAnySequence(volume), volume)
        result = readResultOnScan(segmentation, volume, scan, None)
        install.ensureLibraries(["pictologics"])

        def finish(features: Any) -> Any:
            self.reportFlags(check_result(result, scan).flags)
            return self._tabulate("Radiomics", features)

        return self.run(lambda _: radiomics(scan, result.segments, bins, voxel_mm), finish)

    def followUp(
        self,
        visits: Sequence[tuple[Any, ...]],
        criteria: str = "rano",
        *,
        baseline: Date | None = None,
        structure: str | None = None,
        reviewed: Collection[Date] = (),
    ) -> Any:
        """Each visit is (date, volume, segmentation), and may end with a cavity.

        `baseline` is a visit's date. `reviewed` holds the dates of the visits whose flagged masks the user has checked.
        """
        from GliomaSegLib.analysis.followup import follow_up

        datedVisits = _readVisits(visits, reviewed)
        baselineDate = _parseDates([baseline])[0] if baseline else None

        def work(progress: Progress) -> Any:
            return follow_up(datedVisits, criteria, progress, baseline=baselineDate, structure=structure)

        def finish(trend: Any) -> Any:
            self._tabulate("Lesions over time", trend.lesions)
            self._tabulate("Follow-up", trend.visits)
            self.chart = addChart(trend)
            self.reportFlags(f"{visit.date}: {flag}" for visit in trend.visits for flag in visit.flags)
            return trend

        return self.run(work, finish)

    def carryOver(self, earlier: Node, segmentation: Choice, later: Node) -> Node:
        """Segment the later scan, with the earlier mask as the prompt, and search it for new lesions."""
        from GliomaSegLib.analysis.propagation import carry_result

        earlierScan = _getScanFor(earlier, segmentation)
        result = readResultOnScan(segmentation, earlier, earlierScan, earlier.GetParentTransformNode())
        laterScan = scanOf(later)
        install.ensureLibraries(method_named("guided").libraries)
        return self.run(
            lambda progress: carry_result(result, earlierScan, laterScan, progress=progress),
            lambda carried: self.show(carried, later, "carried"),
        )

    def report(
        self,
        path: str | Path,
        volume: Node,
        segmentation: Choice,
        reference: Choice = None,
        visits: Sequence[tuple[Any, ...]] = (),
        cavity: Choice = None,
        criteria: str = "rano",
        patient: str = "",
        overwrite: bool = False,
        *,
        reviewed: Collection[Date] = (),
    ) -> Path:
        from GliomaSegLib.analysis.followup import follow_up
        from GliomaSegLib.report.case import write_report

        _checkOutput(path, overwrite, [getStoredFileName(volume)] if volume else [])
        scan = moveScanToWorld(_getScanFor(volume, segmentation), volume)
        result, datedVisits = readResultOnScan(segmentation, volume, scan, None), _readVisits(visits, reviewed)
        referenceResult = readResultOnScan(reference, volume, scan, None, REFERENCE) if reference else None
        cavityResult = readResultOnScan(cavity, volume, scan, None, CAVITY) if cavity else None
        install.ensureLibraries(["skimage", "matplotlib"] if visits else ["skimage"])

        def work(progress: Progress) -> Written:
            trend = follow_up(datedVisits, criteria, progress) if datedVisits else None
            progress(0.9, "Writing the report")  # the last chance to cancel
            flags = write_report(
                path,
                scan,
                result,
                reference=referenceResult,
                trend=trend,
                criteria=criteria,
                leave_out=cavityResult,
                patient=patient,
                overwrite=overwrite,
            )
            return Written(flags)

        return self.run(work, lambda written: self._finishWriting(path, written))

    def export(
        self,
        path: str | Path,
        volume: Node,
        segmentation: Choice,
        dicom: str | Path | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write the mask on the volume's own grid; for a DICOM format, on the series, even after a transform was hardened.

        `dicom` is needed only for a scan that was not loaded from DICOM.
        """
        from GliomaSegLib.io.export import export, format_of

        scan, outputFormat = getScanOfAnySequence(volume), format_of(Path(path))
        dicomPath = dicom or dicomFileOf(volume)
        _checkOutput(path, overwrite, [getStoredFileName(volume), dicomPath])
        result = readResultOnScan(segmentation, volume, scan, volume.GetParentTransformNode())
        install.ensureLibraries(
            {"stl": ["skimage"], "rtstruct": ["skimage"], "nifti": ["nibabel"]}.get(outputFormat, [])
        )

        def work(progress: Progress) -> Written:
            from GliomaSegLib.io.dicom_placement import map_to_series

            placed = check_result(result, scan)
            if outputFormat in ("seg", "rtstruct"):
                placed = map_to_series(placed, scan, dicomPath)
            progress(0.5, "Writing the file")  # the last chance to cancel
            return Written([*placed.flags, *export(placed, path, dicom=dicomPath, overwrite=overwrite)])

        return self.run(work, lambda written: self._finishWriting(path, written))

    def train(self, examples: Sequence[tuple[Node, Choice]], method: str, path: str | Path, **options: Any) -> Any:
        """Train on (volume, segmentation) pairs, one for each patient. `options` are those of `GliomaSegLib.train`."""
        from GliomaSegLib.training.cases import PackedCase
        from GliomaSegLib.training.train import train

        if not examples:
            raise GliomaSegError("There is no case to learn from; add segmented scans.")
        selected = method_named(method)
        if selected.is_network:
            install.ensureTorch()
        install.ensureLibraries(["sklearn", "skimage", "matplotlib", *selected.libraries])
        cases, flags = [], list[str]()
        for volume, choice in examples:
            scan = _getScanFor(volume, choice)
            truth = readTumour(choice, volume, scan, nodeOf(choice).GetName(), isReference=True)
            cases.append((_patientOf(volume), scan, truth.mask))
            flags += truth.flags

        def work(progress: Progress) -> Written:
            def reportUntilSaved(fraction: float, message: str) -> None:
                try:
                    if fraction < 1:  # the last report comes after the model was saved
                        progress(fraction, message)
                except Cancelled:
                    raise Cancelled("Cancelled; no model was saved.") from None  # a checkpoint may have been

            packedCases = [PackedCase.pack(*case) for case in cases]
            return Written(train(packedCases, method, path, progress=reportUntilSaved, **options))

        def finish(written: Written) -> Any:
            self.reportFlags(flags)
            return written.value

        return self.run(work, finish)

    def _finishWriting(self, path: str | Path, written: Written) -> Path:
        self.reportFlags(written.value)
        return Path(path)

    def _tabulate[T](self, name: str, records: list[T]) -> list[T]:
        self.table = addTable(name, *as_table(records))
        return records


def _getScanFor(volume: Node, segmentation: Choice) -> Scan:
    """Return the volume's scan. If its sequence is unknown, it is the one recorded by a segmentation made on it."""
    checkScanNode(volume)
    if sequenceOf(volume) or findSourceVolume(segmentation) is not volume:
        return scanOf(volume)
    return scanOf(volume, resultOf(segmentation).provenance.get("sequence"))


def _getSegmentKeys(choice: Choice) -> list[str]:
    """Return what `--segment` would be for `choice`: nothing, the segment's name, or its label value if names repeat."""
    if not isinstance(choice, tuple):
        return []
    node, key = choice
    if not (mrmlSegment := node.GetSegmentation().GetSegment(str(key))):
        return [key]
    if len(resultOf(node).find_segments(mrmlSegment.GetName())) == 1:
        return [mrmlSegment.GetName()]
    return [str(resultOf(choice).segments[0].label)]


def _checkOutput(path: str | Path, overwrite: bool, inputPaths: Sequence[str | Path | None]) -> None:
    from GliomaSegLib.io.atomic import check_free, check_not_input

    check_not_input(Path(path), [Path(inputPath) for inputPath in inputPaths if inputPath])
    check_free(Path(path), overwrite)


def _drawDiameters(node: Node, lesions: Sequence[Any]) -> None:
    lines = [node.GetNthNodeReference(DIAMETERS, index) for index in range(node.GetNumberOfNodeReferences(DIAMETERS))]
    for line in lines:
        if line and line.GetLocked():  # one that the user unlocked is theirs
            slicer.mrmlScene.RemoveNode(line)
    largest = sorted(lesions, key=lambda lesion: -lesion.volume_ml)[:MOST_DRAWN_LESIONS]
    for lesion in largest:
        for name, ends in ("longest", lesion.longest_ras), ("across", lesion.perpendicular_ras):
            line = addMarkup("vtkMRMLMarkupsLineNode", f"L{lesion.number} {name}", YELLOW, ends)
            line.SetLocked(True)
            node.AddNodeReferenceID(DIAMETERS, line.GetID())
    if largest:
        slicer.modules.markups.logic().JumpSlicesToLocation(*largest[0].longest_ras.mean(0).tolist(), False)


def _parseDates(dates: Collection[Date]) -> list[datetime.date]:
    from GliomaSegLib.analysis.dates import parse_dates

    return (
        parse_dates([date.isoformat() if isinstance(date, datetime.date) else date for date in dates]) if dates else []
    )


def _readVisits(visits: Sequence[tuple[Any, ...]], reviewed: Collection[Date]) -> list[Any]:
    """Return the core's visits, in world space."""
    from GliomaSegLib.analysis.followup import Visit

    install.ensureLibraries(["skimage"])
    dates, reviewedDates = _parseDates([visit[0] for visit in visits]), _parseDates(reviewed)
    datedVisits = []
    for date, (_, volume, segmentation, *cavities) in zip(dates, visits, strict=True):
        scan = moveScanToWorld(_getScanFor(volume, segmentation), volume)
        result = readResultOnScan(segmentation, volume, scan, None, f"The segmentation of {date}")
        cavity = readResultOnScan(cavities[0], volume, scan, None, f"The cavity of {date}") if any(cavities) else None
        datedVisits.append(Visit(date, scan, result, cavity, reviewed=date in reviewedDates))
    return datedVisits


def _patientOf(volume: Node) -> str:
    """Scans under one subject are one patient's, and so stay on one side of the split."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    subject = hierarchy.GetItemAncestorAtLevel(hierarchy.GetItemByDataNode(volume), "Patient")
    return f"subject {subject}" if subject else volume.GetID()
