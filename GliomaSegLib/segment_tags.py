"""Serialises a segment's metadata as text tags, which Slicer keeps when it saves a segmentation.

Every format stores these same tags: `.seg.nrrd` and scenes as segment tags, NIfTI in a header extension, and DICOM in
a private element.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from GliomaSegLib.geometry import Grid
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.mask import Mask
from GliomaSegLib.result import PROVENANCE_TAG, Result, Segment
from GliomaSegLib.terminology import STRUCTURE_BY_CODE, STRUCTURES, Code, Colour, Structure, find_structure

TERMINOLOGY_TAG = "TerminologyEntry"
SEGMENT_TAG = "GliomaSeg.segment"
FLAGS_TAG = "GliomaSeg.flags"
TAG_NAMES = (TERMINOLOGY_TAG, PROVENANCE_TAG, SEGMENT_TAG, FLAGS_TAG)

type Tags = Mapping[str, str]


def encode_tags(segment: Segment, result: Result) -> dict[str, str]:
    """Return the tags of `segment`, including `result`'s provenance and flags. No value contains a vertical bar."""
    record = {
        "structure": segment.structure,
        "implied": _get_implied_structures(segment.name, segment.code),
        "label": None if segment.label is None else int(segment.label),
        "source": segment.source and asdict(segment.source),
    }
    return {
        TERMINOLOGY_TAG: segment.terminology.replace("|", "/"),
        PROVENANCE_TAG: _encode_json(result.provenance),
        SEGMENT_TAG: _encode_json(record),
        FLAGS_TAG: _encode_json(result.flags),
    }


def decode_segment(
    name: str, mask: Mask, colour: Colour, tags: Tags, label: int | None = None, code: Code | None = None
) -> Segment:
    """Return the segment that `tags` describe. Missing or malformed tags are ignored.

    Args:
        label: The segment's value in its container, used if `tags` hold none.
        code: The container's own code for the segment, which replaces the terminology tag's.
    """
    code = code or Code.from_terminology(tags.get(TERMINOLOGY_TAG, ""))
    record = decode_json(tags.get(SEGMENT_TAG), dict)
    implied = _get_implied_structures(name, code)
    stored = find_structure(str(record.get("structure")))
    # Other programs keep the tag when the user edits the name or the code, so an edited one takes precedence.
    previous = record["implied"] if isinstance(record.get("implied"), list) else []
    edited = [structure for index, structure in enumerate(implied) if [structure] != previous[index : index + 1]]
    structure = next(filter(None, [*edited, stored]), Structure.UNKNOWN)
    if record:
        if stored not in (structure, Structure.UNKNOWN):
            label = STRUCTURES[structure].label or label
        elif type(record.get("label")) is int and record["label"] > 0:
            label = record["label"]
    elif PROVENANCE_TAG in tags:
        # Version 0.1.0 numbered segments in order, whatever their structure or their value in a label map.
        numbered = re.fullmatch(r"Label ([1-9][0-9]{0,8})", name)
        label = int(numbered[1]) if numbered else STRUCTURES[structure].label or label
    return Segment(name, mask, colour, code, label, structure, _decode_source(record.get("source")))


def decode_result(segments: Sequence[Segment], grid: Grid, tags: Sequence[Tags]) -> Result:
    """Return a result with the first provenance and all the flags found in `tags`, which has one item per segment."""
    provenances = (decode_json(segment_tags.get(PROVENANCE_TAG), dict) for segment_tags in tags)
    flags = [str(flag) for segment_tags in tags for flag in decode_json(segment_tags.get(FLAGS_TAG), list)]
    return Result(tuple(segments), grid, next(filter(None, provenances), {})).with_flags(*flags)


def decode_json[T](text: str | bytes | None, expected_type: type[T]) -> T:
    """Return the JSON value in `text`, or an empty `expected_type` if it is missing, malformed or of another type."""
    try:
        value = json.loads(text or "null")
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, expected_type) else expected_type()


def _encode_json(value: object) -> str:
    """Slicer separates tags with vertical bars, so they are written as JSON escapes."""
    return json.dumps(value).replace("|", "\\u007c")


def _decode_source(record: Any) -> ScanIdentity | None:
    if not isinstance(record, dict):
        return None
    return ScanIdentity(**{field.name: str(record.get(field.name) or "") for field in fields(ScanIdentity)})


def _get_implied_structures(name: str, code: Code) -> list[Structure | None]:
    return [find_structure(name), STRUCTURE_BY_CODE.get(code)]
