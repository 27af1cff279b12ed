import shutil
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_samples import edit_file, list_files, make_random_scan, set_attributes
from pydicom import uid
from pydicom.data import get_testdata_file
from samples import grid_of, item, save_dicom

from GliomaSegLib import GliomaSegError, Scan, read_result, read_scan
from GliomaSegLib.geometry import reorient
from GliomaSegLib.io.dicom_files import MAX_INFLATED_BYTES, read_uids
from GliomaSegLib.io.dicom_series import find_series

GRID = grid_of((20, 50, 44), (2.5, 0.9, 1.1), (12, -20, 33), centre=(7, -3, 5))
SCAN = make_random_scan(GRID)
pytestmark = pytest.mark.usefixtures("here")


def assert_same_scan(actual, expected=SCAN):
    voxels, grid = reorient(actual.voxels, actual.grid, expected.grid.axes)
    assert grid.same_as(expected.grid)
    assert np.array_equal(voxels, expected.voxels)


def deflate(dataset):
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian


@pytest.mark.parametrize(
    "options", [{}, {"enhanced": True}, {"syntax": uid.RLELossless}, {"syntax": uid.JPEGLSLossless}], ids=str
)
def test_read_scan_ignores_unrelated_files(options):
    directory = save_dicom(SCAN, "study/series", **options)
    (directory / "notes.txt").write_text("not an image")
    (directory / "LOCKFILE").touch()
    (directory / ".DS_Store").write_bytes(b"\x08\x00" + bytes(range(200)))
    shutil.copy(get_testdata_file("rtplan.dcm", download=False), directory)
    shutil.copy(get_testdata_file("DICOMDIR", download=False), directory)

    assert_same_scan(read_scan("study"))
    assert_same_scan(read_scan(next(directory.glob("IM*"))))
    assert read_scan("study").flags == ()


@pytest.mark.parametrize(("compressor", "syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)])
def test_read_scan_decodes_lossless_jpeg(compressor, syntax):
    def compress(dataset):
        sitk.WriteImage(sitk.GetImageFromArray(dataset.pixel_array), "slice.dcm", True, compressor=compressor)
        compressed = pydicom.dcmread("slice.dcm")
        assert compressed.file_meta.TransferSyntaxUID == syntax
        dataset["PixelData"], dataset.file_meta.TransferSyntaxUID = compressed["PixelData"], syntax

    for path in list_files(save_dicom(SCAN, "study")):
        edit_file(path, compress)
    assert_same_scan(read_scan("study"))


@pytest.mark.parametrize("variant", ["implicit", "bigendian", "padded", "RLE", "jpeg_ls_lossless", "jp2klossless"])
def test_read_scan_decodes_pydicom_sample(variant):
    Path("study").mkdir()
    shutil.copy(get_testdata_file(f"MR_small_{variant}.dcm", download=False), "study")
    scan = read_scan("study")
    assert np.array_equal(
        scan.voxels[0], pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False)).pixel_array
    )
    assert "only one slice" in scan.flags[0]


def test_read_scan_decodes_deflated_series():
    for path in list_files(save_dicom(SCAN, "study")):
        edit_file(path, deflate)
    assert_same_scan(read_scan("study"))


@pytest.mark.parametrize("enhanced", [False, True])
def test_read_scan_rescales_each_slice(enhanced):
    rescales = [{"RescaleSlope": 1 + index / 4, "RescaleIntercept": -index} for index in range(GRID.shape[0])]

    def add_frame_rescales(dataset):
        for groups, rescale in zip(dataset.PerFrameFunctionalGroupsSequence, rescales, strict=True):
            groups.PixelValueTransformationSequence = [item(**rescale, RescaleType="US")]

    for path, rescale in zip(
        list_files(save_dicom(SCAN, "study", enhanced=enhanced, in_order=True)), rescales, strict=False
    ):
        if enhanced:
            edit_file(path, add_frame_rescales)
        else:
            set_attributes(path, **rescale)
    indices = np.arange(GRID.shape[0])[:, None, None]
    assert_same_scan(read_scan("study"), Scan(SCAN.voxels * (1 + indices / 4) - indices, GRID))


@pytest.mark.parametrize("image_type", [["ORIGINAL", "PRIMARY", "P"], ["ORIGINAL", "PRIMARY", "LOCALIZER"]])
def test_read_scan_flags_unused_images(image_type):
    series_uid = uid.generate_uid()
    save_dicom(make_random_scan(GRID, 1), "study/a", SeriesInstanceUID=series_uid, ImageType=image_type)
    save_dicom(SCAN, "study/b", SeriesInstanceUID=series_uid)
    scan = read_scan("study")
    assert_same_scan(scan)
    assert scan.flags == ("20 localizer or non-magnitude image(s) in the DICOM series were not used.",)


def test_series_list_omits_patient():
    save_dicom(SCAN, "study")
    save_dicom(SCAN, "study", SeriesNumber=7, SeriesDescription="t1 post")
    with pytest.raises(GliomaSegError, match=r"--series: 3 'flair' \(MR, 20 images\), 7 't1 post'") as error:
        read_scan("study")
    assert "secret" not in str(error.value).lower()


@pytest.mark.parametrize(("choice", "expected"), [("3", "3"), ("3.0", "3"), (3.0, "3"), (" 03", "3"), (0, "0")])
def test_find_series_accepts_number_formats(choice, expected):
    for number in 0, 3, 30:
        save_dicom(SCAN, "study", slices=[0, 1], SeriesNumber=number)
    assert find_series(Path("study"), choice).number == expected


def test_find_series_rejects_choice_that_contradicts_file():
    with pytest.raises(GliomaSegError, match="holds no series 4"):
        read_scan(list_files(save_dicom(SCAN, "study"))[0], series="4")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slices": [*range(9), *range(10, 20)]}, "gap of 5.0 mm after slice 9"),
        ({"slices": [*range(10), 12, 15, 18]}, "gap of 7.5 mm after slice 10"),
        ({"slices": [0, 1, 2, 0, 1, 2]}, "several volumes"),
        ({"Modality": "CT"}, "is a CT scan"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"PixelSpacing": None}, "no position or pixel size"),
    ],
)
def test_read_scan_rejects_invalid_series(options, message):
    with pytest.raises(GliomaSegError, match=message):
        read_scan(save_dicom(SCAN, "study", **options))


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
def test_read_scan_rejects_last_file_truncated_anywhere(syntax):
    last_path = list_files(save_dicom(SCAN, "study", slices=range(3), syntax=syntax, in_order=True))[-1]
    content = last_path.read_bytes()
    for length in [*range(0, 1100, 11), len(content) // 2, len(content) - 20]:
        last_path.write_bytes(content[:length])
        with pytest.raises(GliomaSegError, match=f"{last_path.name} .* cut off"):
            read_scan("study")


@pytest.mark.parametrize(
    ("byte_count", "options"), [(1000, {}), (4398, {}), (8800, {}), (87000, {"enhanced": True})], ids=str
)
@pytest.mark.parametrize("is_deflated", [False, True])
def test_read_scan_rejects_wrong_pixel_data_length(byte_count, options, is_deflated):
    path = list_files(save_dicom(SCAN, "study", **options))[0]
    edit_file(path, lambda dataset: setattr(dataset, "PixelData", bytes(byte_count)))
    if is_deflated:
        edit_file(path, deflate)
    with pytest.raises(GliomaSegError, match="damaged"):
        read_scan("study")


@pytest.mark.parametrize("first_index", [0, 18])
def test_read_scan_rejects_shared_sop_instance_uid(first_index):
    for path in list_files(save_dicom(SCAN, "study", in_order=True))[first_index:]:
        set_attributes(path, SOPInstanceUID="1.2.3")
    with pytest.raises(GliomaSegError, match="share one SOPInstanceUID"):
        read_scan("study")


@pytest.mark.parametrize("element_start", [b"\x20\x00\x32\x00DS", b"\x28\x00\x00\x01US", b"\x20\x00\x0e\x00UI"])
def test_read_scan_rejects_invalid_value_representation(element_start):
    path = list_files(save_dicom(SCAN, "study"))[0]
    path.write_bytes(path.read_bytes().replace(element_start, element_start[:4] + b"ZZ"))
    with pytest.raises(GliomaSegError, match="damaged"):
        read_scan("study")


def test_read_scan_accepts_copied_files():
    shutil.copytree(save_dicom(SCAN, "study/original"), "study/copy")
    assert_same_scan(read_scan("study"))


def test_oversized_deflated_file_is_rejected_without_inflating():
    path = list_files(save_dicom(SCAN, "study"))[0]
    edit_file(path, deflate)
    meta_length = 144 + pydicom.dcmread(path).file_meta.FileMetaInformationGroupLength
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    megabyte = compressor.compress(bytes(1 << 20)) + compressor.flush(zlib.Z_FULL_FLUSH)
    Path("study/stray").write_bytes(path.read_bytes()[:meta_length] + megabyte * 1600 + compressor.flush())

    tracemalloc.start()
    try:
        for read, source in (read_scan, "study"), (read_result, "study/stray"):
            with pytest.raises(GliomaSegError, match=r"stray is a deflated .* limit of 256 MB"):
                read(source)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_INFLATED_BYTES / 4


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"FrameOfReferenceUID": "1.2.3"}, True),
        ({"SeriesInstanceUID": "1.2.4", "FrameOfReferenceUID": ""}, True),
        ({"SeriesInstanceUID": "1.2.4"}, False),
        ({"FrameOfReferenceUID": "1.2.3", "PatientID": "other"}, False),
        ({}, False),
    ],
)
def test_scan_identity_matches_by_uid(attributes, expected):
    first = read_scan(save_dicom(SCAN, "first", FrameOfReferenceUID="1.2.3", SeriesInstanceUID="1.2.4"))
    second = read_scan(save_dicom(make_random_scan(GRID, 1), "second", **attributes))
    assert first.identity.matches(second.identity) is expected
    assert read_uids(list_files("first")[0]) == first.uids
