"""What a click in the Segment Editor effect does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from GliomaSegLib.mask import Mask
from GliomaSegLib.methods import method_named
from GliomaSegLib.pipeline import segment
from GliomaSegLib.prompts import Prompts
from GliomaSegLib.segment_tags import SEGMENT_TAG, encode_tags
from GliomaSegLib.sequences import BUNDLED
from GliomaSegLib.terminology import Structure
from GliomaSegUI import install
from GliomaSegUI.runners import attempt
from GliomaSegUI.segmenting import Segmenting
from GliomaSegUI.segments import maskOf, resultOf
from GliomaSegUI.spaces import Node, imageContents, moveMask, movePoints
from GliomaSegUI.volumes import SEQUENCE, scanOf, sequenceOf


class EditorClicks:
    """Each click corrects the segment as it now stands, so the editor's own undo and other effects mix freely with it."""

    def __init__(self, effect: Any) -> None:
        self.effect = effect
        self.earlier: dict[tuple[str, ...], list[tuple[Any, bool]]] = {}
        self.message = ""

    @property
    def volume(self) -> Node:
        editor = self.effect.parameterSetNode()
        return editor and editor.GetSourceVolumeNode()

    def prepare(self) -> int:
        """Warm up; returns the index of the volume's sequence in the effect's list, or -1 if the user must choose."""
        if not self.volume:
            return -1
        attempt(lambda: Segmenting().prepare(self.volume))
        sequence = sequenceOf(self.volume)
        return BUNDLED.index(sequence) if sequence in BUNDLED else -1

    def setSequence(self, index: int) -> None:
        if self.volume:
            self.volume.SetAttribute(SEQUENCE, BUNDLED[index])

    def click(self, worldRas: Sequence[float], isTumour: bool) -> str:
        """Returns a line for the user."""
        return attempt(lambda: self._click(worldRas, isTumour)) or self.message

    def _click(self, worldRas: Sequence[float], isTumour: bool) -> None:
        scan, editor, space = scanOf(self.volume), self.effect.parameterSetNode(), self.volume.GetParentTransformNode()
        node, segmentId = editor.GetSegmentationNode(), editor.GetSelectedSegmentID()
        install.ensureLibraries(method_named("guided").libraries)
        before = Mask.union([maskOf((node, segmentId), space)], scan.grid)
        key, point = (self.volume.GetID(), node.GetID(), segmentId), movePoints(worldRas, None, space)[0]
        # Earlier clicks give context, unless an undo or an edit has overruled them.
        clicks = [(at, marks) for at, marks in self.earlier.get(key, [])[-20:] if before.holds(at) == marks]
        clicks = [click for click in clicks if (scan.grid.nearest(click[0]) != scan.grid.nearest(point)).any()]
        clicks.append((point, isTumour))
        seeds, exclude = (np.array([at for at, marks in clicks if marks == wanted]) for wanted in (True, False))
        result = segment(scan, "guided", Prompts(seeds, exclude, mask=before))
        self.earlier[key] = clicks
        modes = slicer.qSlicerSegmentEditorAbstractEffect
        changes = [
            (result.mask.without(before), modes.ModificationModeAdd),
            (before.without(result.mask), modes.ModificationModeRemove),
        ]
        if any(change for change, _ in changes):
            self.effect.saveStateForUndo()
        for change, mode in changes:
            if change:
                modifier = self.effect.defaultModifierLabelmap()
                voxels, grid = imageContents(modifier)
                placed = Mask.union([moveMask(change, space, node.GetParentTransformNode())], grid)
                voxels[grid.region(grid.to_index(placed.grid.corners_ras()))] = placed.voxels
                modifier.Modified()
                self.effect.modifySelectedSegmentByLabelmap(modifier, mode)
        if result.segments and not before:
            # Only a segment that this effect began is known to belong to this scan. Its name and code still count.
            (edited,), made = resultOf((node, segmentId), space).segments, result.segments[0]
            structure = made.structure if edited.structure is Structure.UNKNOWN else edited.structure
            tags = encode_tags(replace(edited, structure=structure, source=made.source, label=None), result)
            node.GetSegmentation().GetSegment(segmentId).SetTag(SEGMENT_TAG, tags[SEGMENT_TAG])
        self.message = " ".join(result.flags)
