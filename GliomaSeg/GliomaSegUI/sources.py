"""Reads segmentation nodes for analysis, so that the core's checks of their source give the right answer in a scene.

Hardening a warp or filtering changes a volume's identity, though it is still the same scan. The segments that were made
on that volume get its new identity here.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import slicer.util

from GliomaSegLib.cohort.stored_masks import get_stored_label, place_tumour
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.label_schemes import identify_labels
from GliomaSegLib.placement import DEFAULT_NAME, MOVED_SCAN_FLAG, check_source, place_on_scan
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan
from GliomaSegUI.segments import SOURCE, SOURCE_CONTENT, Choice, nodeOf, readAllSegments, resultOf, selectSegments
from GliomaSegUI.spaces import Node, getReferenceGrid, moveMask, movePoints, volumeGrid
from GliomaSegUI.volumes import getIdentity, getScanOfAnySequence, getStoredFileName


def readResult(choice: Choice, space: Node = None) -> Result:
    """Return the chosen segments in `space`, with imported labels identified and their sources up to date."""
    node = nodeOf(choice)
    result = identify_labels(readAllSegments(node, space), file_name=node.GetName())
    volume, recordedContent = node.GetNodeReference(SOURCE), node.GetAttribute(SOURCE_CONTENT)
    if volume and volume.GetImageData() and recordedContent:
        result = _replaceSources(result, [recordedContent], getIdentity(volume))
    return selectSegments(result, choice)


def readResultOnScan(choice: Choice, volume: Node, scan: Scan, space: Node, name: str = DEFAULT_NAME) -> Result:
    """Return the chosen segments placed on `scan`, which is `volume` in `space`. `name` is for messages.

    Raises:
        GliomaSegError: If they were made on another scan, lie outside this one, or are displaced from it.
    """
    result, identity = readResult(choice, space), getIdentity(volume)
    if any(segment.source and segment.source.matches(identity) is False for segment in result.segments):
        result = _replaceSources(result, _readOriginalContent(volume), identity)
    # A parent transform changes the signature of `scan`, so the check is made in the volume's own space.
    sourceFlags = check_source(result.segments, identity, name)
    if identity.content in _getContents(result) and _isDisplaced(nodeOf(choice), volume):
        result = _followHardenedScan(choice, volume, space, name)
    placed = place_on_scan(result.without_source(), scan, name)
    sources = [
        None if segment.source and segment.source.matches(scan.identity) is False else segment.source
        for segment in _replaceSources(result, [identity.content], scan.identity).segments
    ]
    segments = (replace(segment, source=source) for segment, source in zip(placed.segments, sources, strict=True))
    return replace(placed, segments=tuple(segments)).with_flags(*sourceFlags)


def readTumour(choice: Choice, volume: Node, scan: Scan, name: str, isReference: bool) -> Result:
    """Return a prompt or a reference in the volume's space: the chosen segment, or the structure that `scan` shows."""
    result = readResultOnScan(choice, volume, scan, volume.GetParentTransformNode(), name)
    labels = list(filter(None, map(get_stored_label, result.segments))) if isinstance(choice, tuple) else []
    return place_tumour(result, scan, scan.sequence, name, isReference, labels)


def findSourceVolume(choice: Choice) -> Node:
    """Return the volume node that the segments were made on, if it is in the scene and still lies under them."""
    node, contents = nodeOf(choice), _getContents(readResult(choice))
    volumes = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode") if len(contents) == 1 else []
    for volume in sorted(volumes, key=lambda volume: volume is not node.GetNodeReference(SOURCE)):
        with suppress(GliomaSegError):  # another volume in the scene may be no valid scan
            isSource = volume.GetImageData() and getIdentity(volume).content in contents
            if isSource and not _isDisplaced(node, volume):
                return volume
    return None


def _getContents(result: Result) -> set[str]:
    return {segment.source.content for segment in result.segments if segment.source and segment.source.content}


def _isDisplaced(node: Node, volume: Node) -> bool:
    """Return whether the segmentation node has the volume's grid, but over half a voxel away from it."""
    reference, grid = getReferenceGrid(node), volumeGrid(volume)
    if reference is None or sorted(reference.shape) != sorted(grid.shape):
        return False
    corners = movePoints(reference.corners_ras(), node.GetParentTransformNode(), volume.GetParentTransformNode())
    distances = np.linalg.norm(corners[:, None] - grid.corners_ras(), axis=-1)
    return bool(distances.min(axis=1).max() > grid.spacing_mm.min() / 2)


def _followHardenedScan(choice: Choice, volume: Node, space: Node, name: str) -> Result:
    """Return the segments in `space`, moved by the transform that was hardened on `volume` alone.

    Raises:
        GliomaSegError: If they are displaced in any other way, or were edited, perhaps after the volume had moved.
    """
    node, parent = nodeOf(choice), volume.GetParentTransformNode()
    stored, reference = resultOf(choice, parent), getReferenceGrid(node)
    if reference and node.GetParentTransformNode() is parent and not stored.provenance.get("edited"):
        with suppress(GliomaSegError):
            moved = place_on_scan(replace(stored, grid=reference), getScanOfAnySequence(volume), name)
            if MOVED_SCAN_FLAG in moved.flags:
                segments = (replace(part, mask=moveMask(part.mask, parent, space)) for part in moved.segments)
                return replace(moved, segments=tuple(segments))
    raise GliomaSegError(
        f"{name} no longer lies on {volume.GetName()}, as only one of them was transformed; "
        "apply the same transform to both, in the Data module."
    )


def _readOriginalContent(volume: Node) -> list[str]:
    """Return the content digest of the volume's file, if the volume has changed since it was read from there."""
    from GliomaSegLib.io.images import read_scan

    if (path := getStoredFileName(volume)) and volume.GetModifiedSinceRead():
        with suppress(GliomaSegError):
            return [read_scan(path).identity.content]
    return []


def _replaceSources(result: Result, oldContents: Collection[str], identity: ScanIdentity) -> Result:
    """Give `identity` to the segments whose source has one of `oldContents`. They keep their DICOM UIDs."""
    segments = tuple(
        replace(segment, source=replace(identity, series=source.series, frame_of_reference=source.frame_of_reference))
        if (source := segment.source) and source.content in oldContents
        else segment
        for segment in result.segments
    )
    return replace(result, segments=segments)
