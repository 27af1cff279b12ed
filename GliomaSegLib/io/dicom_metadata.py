"""The attributes of a segment in SEG and RTSTRUCT: its coded concept, and a private record of what DICOM cannot express."""

import json
from dataclasses import replace
from typing import Any

from pydicom import Dataset

from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.result import Segment
from GliomaSegLib.segment_tags import decode_json, decode_segment
from GliomaSegLib.terminology import MASS, Code

PRIVATE_GROUP, PRIVATE_CREATOR, RECORD_ELEMENT = 0x0071, "GliomaSeg", 0x01


def write_record(dataset: Dataset, record: dict[str, Any]) -> None:
    """Store `record` as JSON in a private element. It is bytes, which survive conversion to implicit VR."""
    encoded = json.dumps(record).encode()
    block = dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True)
    block.add_new(RECORD_ELEMENT, "OB", encoded + b" " * (len(encoded) % 2))


def read_record(dataset: Dataset) -> dict[str, Any]:
    """Return what `write_record` stored; empty if another program wrote the file or an anonymiser cleared it."""
    try:
        return decode_json(dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[RECORD_ELEMENT].value, dict)
    except KeyError:
        return {}


def read_tags(item: Dataset) -> dict[str, str]:
    """Return the `segment_tags` in the record of a segment's or an ROI's item."""
    return {name: value for name, value in read_record(item).items() if isinstance(value, str)}


def apply_item_tags(segment: Segment, item: Dataset, uids: ScanIdentity) -> Segment:
    """Return `segment` with the tags stored in `item`, and with the referenced `uids` in its source."""
    segment = decode_segment(segment.name, segment.mask, segment.colour, read_tags(item), segment.label, segment.code)
    source = replace(segment.source or uids, series=uids.series, frame_of_reference=uids.frame_of_reference)
    return replace(segment, source=None if source == ScanIdentity() else source)


def read_code(item: Dataset, keyword: str) -> Code:
    """Return the first concept of the code sequence `keyword`, or MASS if it is empty. SRT codes become SCT codes."""
    concept = (item.get(keyword) or [Dataset()])[0]
    value = concept.get("CodeValue") or concept.get("LongCodeValue") or concept.get("URNCodeValue")
    if not value:
        return MASS
    scheme, meaning = str(concept.get("CodingSchemeDesignator") or ""), str(concept.get("CodeMeaning") or "")
    if scheme == "SRT":
        from pydicom.sr.coding import snomed_mapping  # Loads large tables.

        if value in snomed_mapping["SRT"]:
            return Code(snomed_mapping["SRT"][value], meaning)
    return Code(str(value), meaning, scheme)
