"""Builds and edits DICOM test files, and runs the other programs that read and write them."""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, RTStructureSetStorage, generate_uid
from samples import ball_scan, grid_of, item, save_dicom

from GliomaSegLib import Grid, Mask, Scan
from GliomaSegLib.mask import common_grid

# dcmqi and highdicom require these, which `save_dicom` omits as an anonymiser would.
STUDY_ATTRIBUTES = {
    "PatientBirthDate": "",
    "PatientSex": "O",
    "StudyID": "1",
    "StudyDate": "20260101",
    "StudyTime": "120000",
    "AccessionNumber": "",
    "ReferringPhysicianName": "",
}


def make_axial_grid(slice_spacing_mm=3.0, slice_count=16):
    """Axes run superior, posterior and left. The first slice is at S = -18 mm."""
    affine = grid_of((slice_count, 50, 61), (slice_spacing_mm, 1, 1), (0, 0, 180)).affine.round(6)
    affine[2, 3] = -18
    return Grid((slice_count, 50, 61), affine)


def save_series(directory, grid, **options):
    return save_dicom(ball_scan(grid), directory, in_order=True, **STUDY_ATTRIBUTES | options)


def make_random_scan(grid, seed=0):
    return Scan(np.random.default_rng(seed).integers(1, 1000, grid.shape).astype(np.uint16), grid)


def list_files(directory):
    return sorted(Path(directory).iterdir())


def edit_file(path, edit):
    dataset = pydicom.dcmread(path)
    edit(dataset)
    dataset.save_as(path)


def set_attributes(path, **attributes):
    edit_file(path, lambda dataset: dataset.update(item(**attributes)))


def make_square(height_mm, half_side_mm=5.0, centre_mm=(0.5, 0.0), kind="CLOSED_PLANAR"):
    """An axial contour, whose edges lie between the pixel centres of `make_axial_grid`."""
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half_side_mm + centre_mm
    return make_contour(np.column_stack([corners, np.full(4, height_mm)]), kind)


def make_contour(vertices_lps, kind="CLOSED_PLANAR"):
    data = np.round(vertices_lps, 4).ravel().tolist()
    return item(ContourGeometricType=kind, NumberOfContourPoints=len(vertices_lps), ContourData=data)


def save_rtstruct(path, series_directory, **contours_by_name):
    source = pydicom.dcmread(list_files(series_directory)[0])
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=source.SeriesInstanceUID)])
    frame_uid = source.FrameOfReferenceUID
    dataset = item(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        Modality="RTSTRUCT",
        PatientID=source.PatientID,
        ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
            for number, name in enumerate(contours_by_name, 1)
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=contours)
            for number, contours in enumerate(contours_by_name.values(), 1)
        ],
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def run_program(name, *arguments):
    program = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if not program:
        pytest.skip(f"{name} is not installed")
    process = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False)
    assert process.returncode == 0, process.stdout + process.stderr


def write_seg_with_dcmqi(path, label_map_path, series_directory, code_by_label, *options):
    def describe(code):
        return {"CodeValue": code.value, "CodingSchemeDesignator": code.scheme, "CodeMeaning": code.meaning}

    segments = [
        {
            "labelID": label,
            "SegmentLabel": f"Region {label}",
            "SegmentAlgorithmType": "MANUAL",
            "SegmentedPropertyCategoryCodeSequence": describe(code),
            "SegmentedPropertyTypeCodeSequence": describe(code),
        }
        for label, code in code_by_label.items()
    ]
    metadata = {
        "ContentCreatorName": "Test",
        "SeriesNumber": "9",
        "InstanceNumber": "1",
        "segmentAttributes": [segments],
    }
    Path("dcmqi.json").write_text(json.dumps(metadata))
    run_program(
        "itkimage2segimage",
        *("--inputImageList", label_map_path, "--inputDICOMDirectory", series_directory),
        *("--inputMetadata", "dcmqi.json", "--outputDICOM", path, *options),
    )


def assert_same_mask(actual: Mask, expected: Mask):
    grid = common_grid([expected, actual])
    assert np.array_equal(actual.on(grid), expected.on(grid))
    assert actual.volume_ml == pytest.approx(expected.volume_ml, rel=1e-3)
