"""Volume nodes as scans, and back."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import slicer
import slicer.util

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.scan import CT_REFUSAL, Scan, single_component
from GliomaSegLib.sequences import BUNDLED, infer_sequence, sequence_named
from GliomaSegUI.spaces import Node, moveVoxels, volumeGrid, vtkMatrix

SEQUENCE = "GliomaSeg.sequence"
UNKNOWN_SEQUENCE = "Neither DICOM tags nor the name tell the sequence of {}; choose it under Sequence"
_latest: dict[tuple, Scan] = {}


def sequenceOf(volume: Node) -> str | None:
    """Return the user's choice, else what the DICOM tags or a clear name imply, else None."""
    return volume.GetAttribute(SEQUENCE) or infer_sequence(volume.GetName() or "", _getDicomHeader(volume)[0])


def checkScanNode(volume: Node) -> None:
    """Raise GliomaSegError unless `volume` is a volume node with voxels, and neither a label map nor CT."""
    isVolume = volume and volume.IsA("vtkMRMLVolumeNode") and volume.GetImageData()
    if not isVolume or volume.IsA("vtkMRMLLabelMapVolumeNode"):
        raise GliomaSegError("No scan is chosen; load an MR volume and choose it.")
    if _isCt(volume):
        raise GliomaSegError(CT_REFUSAL.format(volume.GetName()))


def scanOf(volume: Node, sequence: str | None = None, *, defaultSequence: str | None = None) -> Scan:
    """Return the scan in the volume's own space. The latest is cached until the volume changes.

    Its sequence is `sequence`, else `sequenceOf(volume)`, else `defaultSequence`; without any, GliomaSegError is raised.
    """
    checkScanNode(volume)
    sequence = sequence or sequenceOf(volume) or defaultSequence
    if not sequence:
        _createScan(volume, BUNDLED[0])  # first refuse voxels that no sequence would make usable
        raise GliomaSegError(f"{UNKNOWN_SEQUENCE.format(volume.GetName())}, or call logic.setSequence.")
    key = (_getState(volume), sequence_named(sequence))
    if key not in _latest:
        forgetScans()
        _latest[key] = _createScan(volume, sequence)
    return _latest[key]


def getScanOfAnySequence(volume: Node) -> Scan:
    """Return `scanOf(volume)` for work whose result does not depend on the sequence."""
    return scanOf(volume, defaultSequence=BUNDLED[0])


def getIdentity(volume: Node) -> ScanIdentity:
    """Return the identity of the volume's scan, without evicting the cached scan."""
    state = _getState(volume)
    cachedScan = next((scan for (scanState, _), scan in _latest.items() if scanState == state), None)
    return (cachedScan or _createScan(volume, BUNDLED[0])).identity


def moveScanToWorld(scan: Scan, volume: Node) -> Scan:
    """Return `scan`, which is in the space of `volume`, with that node's parent transform applied."""
    if not (parent := volume.GetParentTransformNode()):
        return scan
    voxels, grid = moveVoxels(scan.voxels, scan.grid, parent, None, smooth=True)
    return replace(scan, voxels=voxels, grid=grid)


def forgetScans() -> None:
    _latest.clear()


def addVolume(scan: Scan, name: str) -> Node:
    volume = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
    volume.SetIJKToRASMatrix(vtkMatrix(scan.grid.affine[:, [2, 1, 0, 3]]))
    slicer.util.updateVolumeFromArray(volume, scan.voxels)
    volume.SetAttribute(SEQUENCE, scan.sequence)
    volume.CreateDefaultDisplayNodes()
    return volume


def getStoredFileName(volume: Node) -> str | None:
    """Return the file that the volume was read from or last saved to."""
    storageNode = volume.GetStorageNode()
    return storageNode.GetFileName() if storageNode else None


def dicomFileOf(volume: Node) -> str | None:
    """Return one file of the series that the volume was loaded from, by the DICOM module or by Add Data."""
    with suppress(AttributeError, IndexError):
        if path := slicer.dicomDatabase.fileForInstance(volume.GetAttribute("DICOM.instanceUIDs").split()[0]):
            return path
    path = getStoredFileName(volume)
    return path if path and _readDicomHeader(path)[1].series else None


def _getState(volume: Node) -> tuple:
    """Return a value that changes whenever the volume's scan does."""
    image = volume.GetImageData()
    return (
        image.GetAddressAsString(""),
        image.GetMTime(),
        volumeGrid(volume).affine.tobytes(),
        _getDicomHeader(volume)[1],
    )


def _createScan(volume: Node, sequence: str) -> Scan:
    voxels = single_component(slicer.util.arrayFromVolume(volume), volume.GetName())
    return Scan(voxels, volumeGrid(volume), sequence, uids=_getDicomHeader(volume)[1])


def _getDicomHeader(volume: Node) -> tuple[dict[str, Any], ScanIdentity]:
    return _readDicomHeader(dicomFileOf(volume))


def _readDicomHeader(path: str | None) -> tuple[dict[str, Any], ScanIdentity]:
    """Return the sequence tags and the UID digests of a file; both are empty unless it is readable DICOM."""
    from GliomaSegLib.io.images import suffix_of

    if not (path and Path(path).is_file()) or suffix_of(Path(path)):
        return {}, ScanIdentity()
    return _parseDicomHeader(Path(path), Path(path).stat().st_mtime_ns)


@lru_cache(maxsize=64)
def _parseDicomHeader(path: Path, _modificationTime: int) -> tuple[dict[str, Any], ScanIdentity]:
    from GliomaSegLib.io.dicom_files import read_sequence_tags, read_uids

    return read_sequence_tags(path), read_uids(path)


def _isCt(volume: Node) -> bool:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(volume) if hierarchy else 0
    modality = hierarchy.GetItemAttribute(item, "DICOM.Modality") if item else ""
    units = volume.GetVoxelValueUnits() if hasattr(volume, "GetVoxelValueUnits") else None
    isHounsfield = bool(units and units.GetCodeValue() == "[hnsf'U]")
    return isHounsfield or "CT" in (modality, _getDicomHeader(volume)[0].get("Modality"))
