"""Segmentation files: Slicer's `.seg.nrrd` in both directions, and reading the other kinds."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid, bounds, extent
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.images import Volume, damaged, existing, open_volume, read_volume, suffix_of, to_image
from GliomaSegLib.limits import MAX_SEGMENTS
from GliomaSegLib.mask import Mask
from GliomaSegLib.result import PROVENANCE_TAG, Result, Segment, parse_provenance
from GliomaSegLib.terminology import MASS, PALETTE, Code

RECORD_KEY = "GliomaSeg"
RECORD_FORMAT = 1


def read_mask(path: str | Path, segments: Sequence[str | int] = (), grid: Grid | None = None) -> Mask:
    """The named or numbered segments of a file together; by default all of them."""
    return read_result(path, grid).only(segments).mask


def read_result(path: str | Path, grid: Grid | None = None) -> Result:
    """Every segment of a `.seg.nrrd`, label map, DICOM SEG or RTSTRUCT. The last is drawn on `grid`, if given."""
    path = existing(path)
    if not suffix_of(path):
        from GliomaSegLib.io.dicom_segments import read_dicom_segments

        return read_dicom_segments(path, grid)
    volume = read_volume(path)
    try:
        record = json.loads(volume.header.get(RECORD_KEY, "{}"))
        segments = _named_segments(volume) if "Segment0_ID" in volume.header else _label_segments(volume, path.name)
        tag = volume.header.get("Segment0_Tags", "").partition(f"{PROVENANCE_TAG}:")[2].partition("|")[0]
        return Result(
            tuple(segments),
            volume.grid,
            record.get("provenance") or parse_provenance(tag),
            tuple(record.get("flags", ())),
        )
    except (AttributeError, IndexError, ValueError) as error:
        raise damaged(path) from error


def read_record(path: Path) -> dict[str, Any]:
    """What `write_result` noted in the header. Other programs drop it when they save."""
    try:
        return json.loads(open_volume(path).GetMetaData(RECORD_KEY))
    except (GliomaSegError, RuntimeError, ValueError):
        return {}


def _named_segments(volume: Volume) -> list[Segment]:
    layers = np.moveaxis(volume.voxels.reshape(*volume.grid.shape, -1), -1, 0)
    regions = [extent(layer) for layer in layers]
    segments: list[Segment] = []
    while (prefix := f"Segment{len(segments)}_") + "ID" in volume.header:
        facts = {key.removeprefix(prefix): value for key, value in volume.header.items() if key.startswith(prefix)}
        layer = int(facts.get("Layer", len(segments)))  # before Slicer 4.11, each segment had a layer to itself
        voxels, label = layers[layer][regions[layer]], int(facts.get("LabelValue", 0))
        mask = Mask(voxels == label if label else voxels != 0, volume.grid.crop(regions[layer])).trimmed()
        red, green, blue = map(float, facts.get("Color", "0.5 0.5 0.5").split()[:3])
        code = Code.from_terminology(facts.get("Tags", "").partition("TerminologyEntry:")[2])
        segments.append(Segment(facts.get("Name", facts["ID"]), mask, (red, green, blue), code, label or 1))
    return segments


def _label_segments(volume: Volume, name: str) -> list[Segment]:
    if volume.voxels.ndim == 3:
        voxels = np.nan_to_num(volume.voxels) if volume.voxels.dtype.kind == "f" else volume.voxels
        region = extent(voxels)
        voxels = voxels[region]
        values = np.unique(voxels[voxels != 0])
        if len(values) <= MAX_SEGMENTS and np.allclose(values, values.round(), atol=0.01) and (values > -0.5).all():
            voxels, grid = voxels.round(), volume.grid.crop(region)
            labels = [int(value) for value in np.unique(values.round()) if value]
            return [
                Segment(f"Label {label}", Mask(voxels == label, grid).trimmed(), PALETTE[n % len(PALETTE)], MASS, label)
                for n, label in enumerate(labels)
            ]
    raise GliomaSegError(f"{name} holds intensities or probabilities, not labels; give a segmentation.")


def label_layers(result: Result) -> tuple[list[Array], list[tuple[int, str]]]:
    """Label maps in which segment n has the value n + 1; and each segment's layer and extent."""
    if len(result.segments) > MAX_SEGMENTS:
        raise GliomaSegError(f"There are {len(result.segments)} segments, over the limit of {MAX_SEGMENTS}; use fewer.")
    layers, places = [np.zeros(result.grid.shape, np.uint8)], []
    for label, segment in enumerate(result.segments, 1):
        region = result.grid.region(result.grid.to_index(segment.mask.grid.corners_ras()))
        voxels = segment.mask.on(result.grid.crop(region))
        layer = next((n for n, labels in enumerate(layers) if not labels[region][voxels].any()), len(layers))
        if layer == len(layers):
            layers.append(np.zeros_like(layers[0]))
        layers[layer][region][voxels] = label
        places.append((layer, " ".join(map(str, bounds(region).T[::-1].ravel()))))
    return layers, places


def write_result(result: Result, path: str | Path, overwrite: bool = False) -> None:
    """Write a `.seg.nrrd` on the scan's whole grid, with names, colours, codes and provenance."""
    check_name(Path(path))
    layers, places = label_layers(result)
    image = to_image(layers[0] if len(layers) == 1 else np.stack(layers, -1), result.grid)
    header = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
        RECORD_KEY: json.dumps({"format": RECORD_FORMAT, "provenance": result.provenance, "flags": result.flags}),
    }
    for n, (segment, (layer, reach)) in enumerate(zip(result.segments, places, strict=True)):
        facts = {
            "ID": f"Segment_{n + 1}",
            "Name": re.sub(r"\s", " ", segment.name),
            "NameAutoGenerated": 0,
            "Color": " ".join(f"{part:g}" for part in segment.colour),
            "ColorAutoGenerated": 0,
            "LabelValue": n + 1,
            "Layer": layer,
            "Extent": reach,
            "Tags": f"TerminologyEntry:{segment.terminology}|{PROVENANCE_TAG}:{result.provenance_tag}|",
        }
        header |= {f"Segment{n}_{key}": str(value) for key, value in facts.items()}
    for key, value in header.items():
        image.SetMetaData(key, value)
    write_image(image, Path(path), overwrite)


def check_name(path: Path) -> None:
    if path.suffix != ".nrrd":
        raise GliomaSegError(
            f"{path.name} has the wrong ending; end it with .seg.nrrd, and use export for other formats."
        )


def write_image(image: sitk.Image, path: Path, overwrite: bool) -> None:
    with writing(path, overwrite) as scratch:
        try:
            sitk.WriteImage(image, str(scratch), useCompression=True, compressionLevel=1)
            # On a full disk ITK can leave a cut-off file without raising.
            with scratch.open("rb+") as file:
                length = file.seek(0, 2)
                file.write(bytes(4096))
                file.truncate(length)
        except RuntimeError as error:
            raise OSError(0, "the file could not be finished") from error
