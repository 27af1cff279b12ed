"""Segmentation nodes as results, and back."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import slicer
import slicer.util
import vtk

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Grid
from GliomaSegLib.mask import Mask, common_grid
from GliomaSegLib.pipeline import NOTHING_FOUND
from GliomaSegLib.plausibility import IMPLAUSIBLE
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.segment_tags import SEGMENT_TAG, TAG_NAMES, decode_json, decode_result, decode_segment, encode_tags
from GliomaSegLib.terminology import STRUCTURES
from GliomaSegUI.spaces import Node, imageContents, moveMask, orientedImage, volumeGrid
from GliomaSegUI.volumes import getIdentity

type Choice = Node | tuple[Node, str]  # a whole node, or one of its segments by name or ID

LABELMAP = "Binary labelmap"
# Attributes of a segmentation node. SOURCE is a reference to a volume node; SOURCE_CONTENT was that volume's digest.
FLAGS, DIGEST, KIND, SOURCE = "GliomaSeg.flags", "GliomaSeg.digest", "GliomaSeg.kind", "GliomaSeg.volume"
SOURCE_CONTENT, VOXEL_COUNTS = "GliomaSeg.sourceContent", "GliomaSeg.voxelCounts"
MAX_STANDARD_LABEL = max(definition.label or 0 for definition in STRUCTURES.values())


def nodeOf(choice: Choice) -> Node:
    node = choice[0] if isinstance(choice, tuple) else choice
    if not (node and node.IsA("vtkMRMLSegmentationNode")):
        raise GliomaSegError("No segmentation is chosen; choose one.")
    return node


def resultOf(choice: Choice, space: Node = None) -> Result:
    """Return the chosen segments, with what their tags record, in a space; by default the world's."""
    return selectSegments(readAllSegments(nodeOf(choice), space), choice)


def readAllSegments(node: Node, space: Node = None) -> Result:
    segmentation = node.GetSegmentation()
    mrmlSegments = list(map(segmentation.GetSegment, segmentation.GetSegmentIDs()))
    if mrmlSegments and not segmentation.ContainsRepresentation(LABELMAP):
        node.CreateBinaryLabelmapRepresentation()
    tags = list(map(_getTags, mrmlSegments))
    segments, voxelCounts = [], []
    for mrmlSegment, segmentTags in zip(mrmlSegments, tags, strict=True):
        voxels, grid = imageContents(mrmlSegment.GetRepresentation(LABELMAP) or slicer.vtkOrientedImageData())
        mask = Mask(voxels == mrmlSegment.GetLabelValue(), grid).trimmed()
        voxelCounts.append(int(np.count_nonzero(mask.voxels)))
        mask = moveMask(mask, node.GetParentTransformNode(), space)
        name, colour, label = mrmlSegment.GetName(), mrmlSegment.GetColor(), mrmlSegment.GetLabelValue()
        segments.append(decode_segment(name, mask, colour, segmentTags, label))
    result = decode_result(_makeLabelsUnique(segments, tags), _holding([segment.mask for segment in segments]), tags)
    result = result.with_flags(*decode_json(node.GetAttribute(FLAGS), list))
    # A hand edit outdates the flags about the mask's size. Every analysis checks its plausibility again.
    outdatedFlags: tuple[str, ...] = (NOTHING_FOUND,) if any(voxelCounts) else ()
    if node.GetAttribute(VOXEL_COUNTS) not in (None, json.dumps(voxelCounts)):
        result = replace(result, provenance=result.provenance and result.provenance | {"edited": True})
        outdatedFlags += (IMPLAUSIBLE,)
    return replace(result, flags=tuple(flag for flag in result.flags if not flag.startswith(outdatedFlags)))


def selectSegments(result: Result, choice: Choice) -> Result:
    """Return the part of `result`, which holds all of a node's segments, that `choice` denotes."""
    if not isinstance(choice, tuple):
        return result
    node, key = choice
    segmentIds = list(node.GetSegmentation().GetSegmentIDs())
    if key in segmentIds:
        return replace(result, segments=(result.segments[segmentIds.index(key)],))
    return result.only([key])


def _makeLabelsUnique(segments: Sequence[Segment], tags: Sequence[dict[str, str]]) -> list[Segment]:
    """Renumber the segments whose label value is not theirs.

    A duplicate inherits its original's value. The value that Slicer gives a segment added to one of our results is
    arbitrary, and would denote a structure in a label map.
    """
    isTagged = [SEGMENT_TAG in segmentTags for segmentTags in tags]
    nextLabel = max([MAX_STANDARD_LABEL, *(segment.label or 0 for segment in segments)]) + 1
    usedLabels, renumbered = set(), []
    for segment, hasTag in zip(segments, isTagged, strict=True):
        label = segment.label if hasTag or not any(isTagged) else STRUCTURES[segment.structure].label
        if label is None or label in usedLabels:
            label, nextLabel = nextLabel, nextLabel + 1
        usedLabels.add(label)
        renumbered.append(replace(segment, label=label))
    return renumbered


def maskOf(choice: Choice, space: Node = None) -> Mask:
    return resultOf(choice, space).mask


def _holding(masks: Sequence[Mask]) -> Grid:
    return common_grid(masks) if masks else Grid((1, 1, 1), np.eye(4))


def _getTags(mrmlSegment: Node) -> dict[str, str]:
    value = vtk.reference("")
    return {name: str(value) for name in TAG_NAMES if mrmlSegment.GetTag(name, value)}


def setTags(mrmlSegment: Node, segment: Segment, result: Result) -> None:
    for name, value in encode_tags(segment, result).items():
        mrmlSegment.SetTag(name, value)


def newSegmentation(name: str, volume: Node = None) -> Node:
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", slicer.mrmlScene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    if volume:
        # Under any other parent, Slicer would apply the volume's transform twice.
        node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
        node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
        node.SetNodeReferenceID(SOURCE, volume.GetID())
        node.SetAttribute(SOURCE_CONTENT, getIdentity(volume).content)
    return node


def fill(node: Node, result: Result) -> Node:
    """Make the node's segments those of the result, which is in the node's own space."""
    segmentation = node.GetSegmentation()
    with slicer.util.NodeModify(node):
        segmentIds, voxelCounts = list(segmentation.GetSegmentIDs()), []
        for surplusId in segmentIds[len(result.segments) :]:
            segmentation.RemoveSegment(surplusId)
        for index, segment in enumerate(result.segments):
            segmentId = segmentIds[index] if index < len(segmentIds) else segmentation.AddEmptySegment()
            mrmlSegment, mask = segmentation.GetSegment(segmentId), Mask.union([segment.mask], result.grid)
            mrmlSegment.SetName(segment.name)
            mrmlSegment.SetColor(segment.colour)
            setTags(mrmlSegment, segment, result)
            segmentation.ClearSegment(segmentId)
            voxelCounts.append(int(np.count_nonzero(mask.voxels)))
            if mask:
                image = orientedImage(mask.voxels.view(np.uint8), mask.grid, result.grid)
                slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(image, node, segmentId)
        node.SetAttribute(FLAGS, json.dumps(result.flags))  # a result without segments has no tags
        node.SetAttribute(VOXEL_COUNTS, json.dumps(voxelCounts))
    return node


def publish(result: Result, volume: Node, kind: str) -> tuple[Node, Result]:
    """Show a result in the volume's node for that kind, unless the user has changed or kept it. Also returns what it held."""
    node, before = replaceable(volume, kind) or (
        newSegmentation(f"{volume.GetName()} {kind}", volume),
        Result((), result.grid),
    )
    fill(node, result)
    node.SetAttribute(SOURCE_CONTENT, getIdentity(volume).content)
    node.SetAttribute(KIND, kind)
    node.SetAttribute(DIGEST, result.digest)
    return node, before


def replaceable(volume: Node, kind: str) -> tuple[Node, Result] | None:
    space = volume.GetParentTransformNode()
    for node in resultsOf(volume):
        if node.GetAttribute(KIND) == kind and node.GetAttribute(DIGEST):
            held = replace(resultOf(node, space), grid=volumeGrid(volume))
            if node.GetParentTransformNode() is space and held.digest == node.GetAttribute(DIGEST):
                return node, held
            keep(node)
    return None


def keep(node: Node) -> None:
    """From now on the node is the user's, and no run changes it."""
    node.RemoveAttribute(DIGEST)


def isBlank(node: Node) -> bool:
    """Return whether the node holds no result at all. An empty result has a flag that says so."""
    return not node.GetSegmentation().GetNumberOfSegments() and not decode_json(node.GetAttribute(FLAGS), list)


def resultsOf(volume: Node) -> list[Node]:
    return [
        node
        for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        if node.GetNodeReference(SOURCE) is volume
    ]
