"""Writes DICOM SEG and RTSTRUCT that refer to the scan's series."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import ImplicitVRLittleEndian, MRImageStorage, RTStructureSetStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from GliomaSegLib import __version__
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.dicom_contours import trace_polygons
from GliomaSegLib.io.dicom_files import Frame, frame_count, guard_parsing
from GliomaSegLib.io.dicom_metadata import write_record
from GliomaSegLib.io.dicom_placement import find_source_series, place_on_series
from GliomaSegLib.io.dicom_series import Series
from GliomaSegLib.io.segmentations import flag_losses
from GliomaSegLib.limits import check_segments, check_voxels
from GliomaSegLib.mask import Mask
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.segment_tags import encode_tags
from GliomaSegLib.terminology import ALTERED, BRAIN, MASS, NECROSIS, STRUCTURES, Code, Structure

AUTOMATIC_METHODS = ("unet",)
REQUIRED_UIDS = ("SOPClassUID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
DETACHED_STUDY_MANAGEMENT = "1.2.840.10008.3.1.2.3.1"  # the class by which planning systems expect a study's reference
# highdicom validates these, which anonymisers drop or garble. It gets them empty, and the real values are copied later.
PATIENT_AND_STUDY_KEYWORDS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


def write_dicom(
    result: Result, kind: str, dicom: str | Path | None, choice: str | None, path: Path, overwrite: bool
) -> tuple[str, ...]:
    """Write `result` as `kind`, "seg" or "rtstruct", on the series `choice` in `dicom`. Return the flags this added.

    Raises:
        GliomaSegError: If a segment was made on another scan, or lies outside the series.
    """
    check_segments(len(result.segments), "The segmentation")
    series = find_source_series(dicom, choice)
    source = series.frames[0].header
    placed = _prepare_segments(place_on_series(result, series), series)
    with guard_parsing():
        if missing := [keyword for keyword in REQUIRED_UIDS if not source.get(keyword)]:
            raise GliomaSegError(f"Series {series} has no {missing[0]}, so no file can refer to it; export it again.")
        dataset = (_build_seg if kind == "seg" else _build_rtstruct)(placed, series)
        _copy_patient_and_study(source, dataset)
        with writing(path, overwrite) as temporary_path:
            dataset.save_as(temporary_path, enforce_file_format=True)
    return tuple(flag for flag in placed.flags if flag not in result.flags)


def _prepare_segments(result: Result, series: Series) -> Result:
    """Return `result` with its masks on crops of the series' grid, and with the codes to be written."""
    segments = [
        replace(segment, mask=Mask.union([segment.mask], series.grid), code=_choose_code(segment))
        for segment in result.segments
    ]
    if not any(segment.mask for segment in segments):
        raise GliomaSegError("The segmentation covers no voxel of the series; check that they belong together.")
    return replace(result, segments=tuple(segments)).with_flags(*flag_losses(result))


def _copy_patient_and_study(source: Dataset, dataset: highdicom.SOPClass) -> None:
    """Copy the attributes as UTF-8, whatever the character set of `source`."""
    dataset.copy_patient_and_study_information(source)
    for element in dataset.iterall():  # Iteration decodes nested elements with the character set that they came in.
        if element.VR == "PN" and element.VM == 1:
            element.value = str(element.value)  # Drops the cached bytes in that character set.
    dataset.SpecificCharacterSet = "ISO_IR 192"


def _make_instance_arguments(description: str) -> dict[str, Any]:
    return {
        "series_instance_uid": generate_uid(),
        "series_number": 900,
        "sop_instance_uid": generate_uid(),
        "instance_number": 1,
        "manufacturer": "GliomaSeg",
        "manufacturer_model_name": "GliomaSeg",
        "software_versions": __version__,
        "device_serial_number": "none",
        "series_description": f"GliomaSeg {description}, research use only",
    }


def _make_item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _make_instance_reference(header: Dataset) -> Dataset:
    return _make_item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def _make_frame_reference(frame: Frame) -> Dataset:
    item = _make_instance_reference(frame.header)
    if frame_count(frame.header) > 1:
        item.ReferencedFrameNumber = frame.number + 1
    return item


def _format_long_string(text: str) -> str:
    """Return `text` as a valid LO value: at most 64 bytes, with no backslash or control character."""
    printable = "".join(character if character.isprintable() else " " for character in text.replace("\\", "/"))
    return printable.encode()[:64].decode(errors="ignore").strip() or "Segment"


def _format_decimals(values: Array) -> list[str]:
    return [format_number_as_ds(round(value, 10)) for value in values.ravel().tolist()]


def _make_concept(code: Code) -> Any:
    return highdicom.sr.CodedConcept(code.value, code.scheme, _format_long_string(code.meaning))


def _choose_code(segment: Segment) -> Code:
    """Return the structure's code in place of the generic one, and of the "Necrosis" that 0.1.0 gave any dark core."""
    definition = STRUCTURES[segment.structure]
    is_outdated = (segment.code, segment.name) == (NECROSIS, STRUCTURES[Structure.NON_ENHANCING].name)
    return definition.code if segment.code == MASS or is_outdated else segment.code


def _get_rgb(segment: Segment) -> list[int]:
    return [round(255 * component) for component in segment.colour]


def _get_algorithm_type(result: Result) -> str:
    if not result.provenance.get("method"):
        return "MANUAL"
    is_automatic = result.provenance["method"] in AUTOMATIC_METHODS and not result.provenance.get("edited")
    return "AUTOMATIC" if is_automatic else "SEMIAUTOMATIC"


def _build_seg(result: Result, series: Series) -> highdicom.SOPClass:
    masks = [segment.mask for segment in result.segments]
    slice_indices = sorted({index for mask in masks for index in _find_slice_indices(mask, series)})
    check_voxels([sum(len(mask.voxels) for mask in masks), *series.grid.shape[1:]], "The DICOM SEG")
    slab = series.grid.crop((slice(slice_indices[0], slice_indices[-1] + 1), slice(None), slice(None)))
    voxels = np.stack([mask.on(slab)[np.subtract(slice_indices, slice_indices[0])] for mask in masks], -1)
    frame_by_uid = {generate_uid(): series.frames[index] for index in slice_indices}
    dataset = highdicom.seg.Segmentation(
        _make_proxy_images(frame_by_uid, series),
        voxels,
        "BINARY",
        [_describe_segment(number, segment, result) for number, segment in enumerate(result.segments, 1)],
        **_make_instance_arguments("segments"),
    )
    dataset.ContentCreatorName = ""
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        if frame := frame_by_uid.get(reference.ReferencedSOPInstanceUID):  # The segments on a slice may share the item.
            reference.update(_make_frame_reference(frame))
    headers = list({id(frame.header): frame.header for frame in series.frames}.values())
    dataset.SourceImageSequence = list(map(_make_instance_reference, headers))
    dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence = list(map(_make_instance_reference, headers))
    for item, segment in zip(dataset.SegmentSequence, result.segments, strict=True):
        write_record(item, encode_tags(segment, result))
    return dataset


def _find_slice_indices(mask: Mask, series: Series) -> list[int]:
    """Return the indices of the series' slices that `mask`, on a crop of the series' grid, is not empty on."""
    return (series.grid.nearest(mask.grid.affine[:3, 3])[0] + np.flatnonzero(mask.voxels.any((1, 2)))).tolist()


def _make_proxy_images(frame_by_uid: dict[Any, Frame], series: Series) -> list[Dataset]:
    """Return a classic header for each frame, with its key as a temporary SOPInstanceUID and one common geometry.

    highdicom rejects real headers whose orientations differ by rounding, whose pixel measures are per frame, or that
    split a series over several multi-frame files.
    """
    first = series.frames[0]
    pixel_spacing_mm = np.linalg.norm(first.steps_lps, axis=1)
    slice_spacing_mm = abs(series.grid.affine[:3, 0] @ LPS_TO_RAS @ first.normal_lps)
    thickness, spacing = _format_decimals(
        np.array([first.get_measure("SliceThickness") or slice_spacing_mm, slice_spacing_mm])
    )
    copied_keywords = (*REQUIRED_UIDS, "Rows", "Columns")
    common = dict.fromkeys(PATIENT_AND_STUDY_KEYWORDS, "") | {key: first.header.get(key) for key in copied_keywords}
    common |= {
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "LossyImageCompression": "01" if first.header.get("LossyImageCompression") == "01" else "00",
        "ImageOrientationPatient": _format_decimals((first.steps_lps / pixel_spacing_mm[:, None])[::-1]),
        "PixelSpacing": _format_decimals(pixel_spacing_mm),
        "SliceThickness": thickness,
        "SpacingBetweenSlices": spacing,
    }
    return [
        _make_item(**common, SOPInstanceUID=uid, ImagePositionPatient=_format_decimals(frame.position_lps))
        for uid, frame in frame_by_uid.items()
    ]


def _describe_segment(number: int, segment: Segment, result: Result) -> Any:
    algorithm_type = _get_algorithm_type(result)
    algorithm = highdicom.AlgorithmIdentificationSequence(
        _format_long_string(f"GliomaSeg {result.provenance.get('method')}"),
        codes.DCM.ArtificialIntelligence,
        __version__,
    )
    return highdicom.seg.SegmentDescription(
        number,
        _format_long_string(segment.name),
        _make_concept(ALTERED),
        _make_concept(segment.code),
        algorithm_type,
        None if algorithm_type == "MANUAL" else algorithm,
        anatomic_regions=[_make_concept(BRAIN)],
        display_color=highdicom.color.CIELabColor.from_rgb(*_get_rgb(segment)),
    )


def _build_rtstruct(result: Result, series: Series) -> highdicom.SOPClass:
    source = series.frames[0].header
    dataset = highdicom.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_class_uid=RTStructureSetStorage,
        modality="RTSTRUCT",
        transfer_syntax_uid=ImplicitVRLittleEndian,  # Explicit VR limits ContourData to 64 kB.
        **_make_instance_arguments("contours"),
    )
    series_reference = _make_item(
        SeriesInstanceUID=source.SeriesInstanceUID, ContourImageSequence=list(map(_make_frame_reference, series.frames))
    )
    study_reference = _make_item(
        ReferencedSOPClassUID=DETACHED_STUDY_MANAGEMENT,
        ReferencedSOPInstanceUID=source.StudyInstanceUID,
        RTReferencedSeriesSequence=[series_reference],
    )
    frame_uid = source.FrameOfReferenceUID
    content = _make_item(
        StructureSetLabel="GliomaSeg",
        StructureSetDate=dataset.InstanceCreationDate,
        StructureSetTime=dataset.InstanceCreationTime,
        OperatorsName="",
        ApprovalStatus="UNAPPROVED",
        FrameOfReferenceUID=frame_uid,
        PositionReferenceIndicator="",
        ReferencedFrameOfReferenceSequence=[
            _make_item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study_reference])
        ],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
    )
    for number, segment in enumerate(result.segments, 1):
        definition = _make_item(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=frame_uid,
            ROIName=_format_long_string(segment.name),
            ROIGenerationAlgorithm=_get_algorithm_type(result),
        )
        write_record(definition, encode_tags(segment, result))
        contours = _make_item(ReferencedROINumber=number, ROIDisplayColor=_get_rgb(segment))
        if segment.mask:
            contours.ContourSequence = _make_contour_items(segment.mask, series)
        observation = _make_item(
            ObservationNumber=number,
            ReferencedROINumber=number,
            RTROIIdentificationCodeSequence=[_make_concept(segment.code)],
            RTROIInterpretedType="",
            ROIInterpreter="",
        )
        content.StructureSetROISequence.append(definition)
        content.ROIContourSequence.append(contours)
        content.RTROIObservationsSequence.append(observation)
    dataset.update(content)
    write_record(
        dataset, {"shape": series.grid.shape, "affine": series.grid.affine.tolist()}
    )  # for an exact round trip
    return dataset


def _make_contour_items(mask: Mask, series: Series) -> list[Dataset]:
    first_index, items = _find_slice_indices(mask, series)[0], []
    for index, plane in enumerate(mask.voxels):
        for polygon in trace_polygons(plane):
            vertices_lps = mask.grid.to_ras(np.insert(polygon, 0, index, axis=1)) @ LPS_TO_RAS
            items.append(
                _make_item(
                    ContourImageSequence=[_make_frame_reference(series.frames[first_index + index])],
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(vertices_lps),
                    ContourData=vertices_lps.round(3).ravel().tolist(),
                )
            )
    return items
