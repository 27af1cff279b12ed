from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import highdicom
import numpy as np
import pydicom
import pytest
from dicom_samples import (
    assert_same_mask,
    edit_file,
    list_files,
    make_axial_grid,
    make_random_scan,
    make_square,
    run_program,
    save_rtstruct,
    save_series,
    set_attributes,
)
from hypothesis import given, settings, strategies
from samples import ellipsoid, grid_of, item, save_dicom

from GliomaSegLib import GliomaSegError, Grid, Mask, Result, Scan, Segment, export, read_mask, read_result, read_scan
from GliomaSegLib.io.dicom_contours import compute_signed_area, trace_polygons
from GliomaSegLib.io.dicom_export import AUTOMATIC_METHODS
from GliomaSegLib.io.dicom_placement import map_to_series
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.polygons import inside_polygons
from GliomaSegLib.terminology import ENHANCING, NECROSIS, NEOPLASM, RED, Structure

AXIAL = make_axial_grid()
OBLIQUE = grid_of((20, 50, 44), (2.5, 0.9, 1.1), (12, -20, 33), centre=(7, -3, 5))
both_formats = pytest.mark.parametrize("name", ["a.seg.dcm", "a.rt.dcm"])
pytestmark = pytest.mark.usefixtures("here")


def make_shell(grid):
    return ellipsoid(grid).without(ellipsoid(grid, radii=7))


def make_result(grid, **segment_fields):
    return Result((Segment("Shell", make_shell(grid), **segment_fields),), grid)


def get_referenced_uids(dataset):
    return {element.value for element in dataset.iterall() if element.keyword == "ReferencedSOPInstanceUID"}


@both_formats
@pytest.mark.parametrize("enhanced", [False, True])
def test_round_trip_keeps_segment_metadata(name, enhanced):
    scan = read_scan(save_series("study", OBLIQUE, enhanced=enhanced))
    segments = (
        Segment("Ring é", make_shell(OBLIQUE), RED, ENHANCING, 7, source=scan.identity),
        Segment(
            "Lesion A", ellipsoid(OBLIQUE, (0, 0, 4), 7), label=300, structure=Structure.CORE, source=scan.identity
        ),
        Segment.from_structure(Structure.OEDEMA, Mask.empty(OBLIQUE), scan.identity),
    )
    export(Result(segments, OBLIQUE, {"method": "guided"}, ("Check the édge.",)), name, dicom="study")

    result = read_result(name)

    assert (result.provenance, result.flags) == ({"method": "guided"}, ("Check the édge.",))
    for actual, expected in zip(result.segments, segments, strict=True):
        assert_same_mask(actual.mask, expected.mask)
        assert actual.colour == pytest.approx(expected.colour, abs=0.01)
        for field in "name", "code", "label", "structure", "source":
            assert getattr(actual, field) == getattr(expected, field)


@both_formats
@pytest.mark.parametrize("enhanced", [False, True])
def test_export_refers_to_source_images(name, enhanced):
    sources = list(map(pydicom.dcmread, list_files(save_dicom(make_random_scan(OBLIQUE), "study", enhanced=enhanced))))
    export(make_result(OBLIQUE), name, dicom="study")
    dataset = pydicom.dcmread(name)
    assert get_referenced_uids(dataset) - {dataset.StudyInstanceUID} == {source.SOPInstanceUID for source in sources}
    for keyword in "PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID":
        assert dataset[keyword] == sources[0][keyword]


def test_seg_frames_refer_to_matching_source_frames():
    (path,) = list_files(save_dicom(make_random_scan(OBLIQUE), "study", enhanced=True))
    export(
        Result((Segment("a", make_shell(OBLIQUE)), Segment("b", ellipsoid(OBLIQUE))), OBLIQUE), "a.seg.dcm", dicom=path
    )
    source_frames = pydicom.dcmread(path).PerFrameFunctionalGroupsSequence
    for frame in highdicom.seg.segread("a.seg.dcm").PerFrameFunctionalGroupsSequence:
        source_frame = source_frames[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber - 1]
        assert list(frame.PlanePositionSequence) == list(source_frame.PlanePositionSequence)


@both_formats
@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    shape=strategies.tuples(strategies.integers(1, 6), strategies.integers(3, 13), strategies.integers(3, 13)),
    spacing=strategies.tuples(strategies.floats(0.4, 8), strategies.floats(0.2, 3), strategies.floats(0.2, 3)),
    degrees=strategies.tuples(*[strategies.floats(-180, 180)] * 3),
    centre=strategies.tuples(*[strategies.floats(-900, 900)] * 3),
    tilt=strategies.sampled_from([0, 0.3]),
    enhanced=strategies.booleans(),
    seed=strategies.integers(0, 999),
)
def test_any_series_geometry_round_trips(name, shape, spacing, degrees, centre, tilt, enhanced, seed):
    affine = grid_of(shape, spacing, degrees, centre).affine
    affine[:3, 0] += tilt * (shape[0] > 1) * spacing[0] / spacing[1] * affine[:3, 1]
    grid, rng = Grid(shape, affine), np.random.default_rng(seed)
    voxels = (rng.random(shape) < 0.7) & (rng.random((shape[0], 1, 1)) < 0.6)
    voxels[-1, 0, 0] = True
    with TemporaryDirectory() as directory:
        series_directory = save_dicom(make_random_scan(grid), Path(directory, "study"), enhanced=enhanced)
        export(Result((Segment("a", Mask(voxels, grid)),), grid), Path(directory, name), dicom=series_directory)
        for scan_grid in None, grid:
            result = read_result(Path(directory, name), scan_grid)
            assert np.array_equal(result.segments[0].mask.on(grid), voxels)
            assert result.mask.volume_ml == pytest.approx(Mask(voxels, grid).volume_ml, rel=1e-3)
            assert result.flags == ()


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(seed=strategies.integers(0, 9999), density=strategies.floats(0.3, 0.95))
def test_keyhole_polygons_are_disjoint_and_cover_plane(seed, density):
    plane = np.random.default_rng(seed).random((17, 19)) < density
    polygons = trace_polygons(plane)
    coverage = sum(inside_polygons(plane.shape, [polygon]).astype(int) for polygon in polygons)
    assert np.array_equal(coverage, plane)
    assert all(compute_signed_area(polygon) > 0 for polygon in polygons)


@pytest.mark.parametrize(("grid", "enhanced"), [(AXIAL, False), (OBLIQUE, False), (OBLIQUE, True)])
def test_dcmqi_reads_exported_seg(grid, enhanced):
    masks = make_shell(grid), ellipsoid(grid, (0, 0, 4), 7), Mask.empty(grid)
    result = Result(tuple(Segment(f"Region {index}", mask) for index, mask in enumerate(masks)), grid)
    export(result, "a.seg.dcm", dicom=save_series("study", grid, enhanced=enhanced))
    run_program("segimage2itkimage", "--inputDICOM", "a.seg.dcm", "--outputDirectory", ".", "--prefix", "out")
    assert_same_mask(read_mask("out-1.nrrd"), masks[0])
    assert_same_mask(read_mask("out-2.nrrd"), masks[1])


def test_plastimatch_reads_exported_rtstruct_with_holes():
    speckled = np.zeros(AXIAL.shape, bool)
    speckled[4:9, 5:45, 5:55] = np.random.default_rng(0).random((5, 40, 50)) < 0.8
    masks = {"shell": Mask(make_shell(AXIAL).on(AXIAL) | ellipsoid(AXIAL, radii=3).voxels, AXIAL)}
    masks["speckled"] = Mask(speckled, AXIAL)
    result = Result(tuple(Segment(name, mask) for name, mask in masks.items()), AXIAL)
    export(result, "a.rt.dcm", dicom=save_series("study", AXIAL))
    run_program(
        "plastimatch",
        *("convert", "--input", "a.rt.dcm", "--referenced-ct", "study"),
        *("--output-prefix", "out", "--prefix-format", "nrrd"),
    )
    for name, mask in masks.items():
        assert_same_mask(read_mask(f"out/{name}.nrrd"), mask)


def round_orientations(directory):
    for index, path in enumerate(list_files(directory)):
        set_attributes(path, ImageOrientationPatient=[1, f"{index}e-7", 0, 0, 1, 0])


def garble_study_attributes(directory):
    for path in list_files(directory):
        set_attributes(path, PatientSex="U", SliceThickness=None)
        path.write_bytes(path.read_bytes().replace(b"20260101", b"UNKNOWN "))


def move_geometry_to_frames(directory):
    def edit(dataset):
        for groups in dataset.PerFrameFunctionalGroupsSequence:
            groups.update(dataset.SharedFunctionalGroupsSequence[0])
        dataset.SharedFunctionalGroupsSequence = [item()]

    edit_file(list_files(directory)[0], edit)


@both_formats
@pytest.mark.parametrize(
    ("edit_series", "enhanced"),
    [(round_orientations, False), (garble_study_attributes, False), (move_geometry_to_frames, True)],
)
def test_export_accepts_real_headers(name, edit_series, enhanced):
    edit_series(save_series("study", AXIAL, enhanced=enhanced))
    export(make_result(AXIAL), name, dicom="study")
    assert_same_mask(read_mask(name), make_shell(AXIAL))


def test_export_seg_on_series_of_several_multiframe_files():
    uids = dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"), "1.2.3")
    save_series("study/lower", AXIAL, slices=range(7), enhanced=True, **uids)
    save_series("study/upper", AXIAL, slices=range(7, 16), enhanced=True, **uids)
    export(make_result(AXIAL), "a.seg.dcm", dicom="study")
    assert_same_mask(read_mask("a.seg.dcm"), make_shell(AXIAL))


@both_formats
@pytest.mark.parametrize(
    ("character_set", "text"), [(["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"), ("ISO_IR 100", "Müller^Jörg")]
)
def test_export_transcodes_patient_attributes(name, character_set, text):
    attributes = {"PatientName": text, "StudyDescription": text, "OtherPatientIDsSequence": [item(PatientID=text)]}
    export(
        make_result(AXIAL), name, dicom=save_series("study", AXIAL, SpecificCharacterSet=character_set, **attributes)
    )
    dataset = pydicom.dcmread(name)
    assert [dataset.PatientName, dataset.StudyDescription, dataset.OtherPatientIDsSequence[0].PatientID] == [text] * 3


@both_formats
@pytest.mark.parametrize(
    ("provenance", "expected"),
    [
        ({"method": "unet"}, "AUTOMATIC"),
        ({"method": "unet", "edited": True}, "SEMIAUTOMATIC"),
        ({"method": "guided"}, "SEMIAUTOMATIC"),
        ({}, "MANUAL"),
    ],
)
def test_export_states_algorithm_type(name, provenance, expected):
    export(replace(make_result(AXIAL), provenance=provenance), name, dicom=save_series("study", AXIAL))
    keywords = ("SegmentAlgorithmType", "ROIGenerationAlgorithm")
    assert [element.value for element in pydicom.dcmread(name).iterall() if element.keyword in keywords] == [expected]


def test_automatic_methods_are_those_without_prompts():
    assert set(AUTOMATIC_METHODS) == {name for name in NAMES if not method_named(name).needs}


@both_formats
def test_non_enhancing_core_is_not_coded_as_necrosis(name):
    mask = make_shell(AXIAL)
    segments = (
        Segment.from_structure(Structure.NON_ENHANCING, mask),
        Segment("Non-enhancing core", mask, code=NECROSIS),  # as 0.1.0 stored it
        Segment("Necrosis", mask, code=NECROSIS),
    )
    export(Result(segments, AXIAL), name, dicom=save_series("study", AXIAL))
    assert [segment.code for segment in read_result(name).segments] == [NEOPLASM, NEOPLASM, NECROSIS]


@both_formats
@pytest.mark.parametrize("attributes", [{}, {"PatientID": "other", "FrameOfReferenceUID": "1.2.3"}])
def test_export_rejects_foreign_contours(name, attributes, gliomaseg):
    save_rtstruct(
        "rs.dcm", save_series("study", AXIAL, FrameOfReferenceUID="1.2.3"), GTV=[make_square(0), make_square(3)]
    )
    save_series("other", AXIAL, **attributes)
    with pytest.raises(GliomaSegError, match="another scan"):
        export(read_result("rs.dcm"), name, dicom="other")
    gliomaseg("export", "rs.dcm", "--image", "other", "--out", name, fails="another scan")
    assert not Path(name).exists()


@both_formats
def test_export_accepts_same_frame_of_reference(name):
    scan = read_scan(save_dicom(make_random_scan(OBLIQUE), "flair", FrameOfReferenceUID="1.2.3"))
    export(make_result(AXIAL, source=scan.identity), name, dicom=save_series("t1", AXIAL, FrameOfReferenceUID="1.2.3"))
    assert read_result(name).segments[0].source.content == scan.identity.content


@both_formats
def test_export_compares_content_when_source_has_no_uids(name):
    scan = make_random_scan(AXIAL)
    result = make_result(AXIAL, source=scan.identity)
    with pytest.raises(GliomaSegError, match="another scan"):
        export(result, name, dicom=save_dicom(make_random_scan(AXIAL, 1), "other"))
    export(result, name, dicom=save_dicom(scan, "study"))
    assert read_result(name).segments[0].source == read_scan("study").identity


@both_formats
def test_export_flags_clipping(name):
    flags = export(make_result(AXIAL), name, dicom=save_series("half", AXIAL, slices=range(8)))
    assert "outside" in " ".join(flags)
    assert set(flags) == set(read_result(name).flags)


@both_formats
def test_export_rejects_series_without_frame_of_reference(name):
    with pytest.raises(GliomaSegError, match="has no FrameOfReferenceUID"):
        export(make_result(AXIAL), name, dicom=save_series("study", AXIAL, FrameOfReferenceUID=""))


@pytest.mark.parametrize(
    ("degrees", "offset_mm", "region"),
    [
        ((0, 0, 0), (0, 0, 0), np.s_[:, :, :]),
        ((0, 0, 0), (0, 0, 0), np.s_[2:, 3:-1, ::-1]),
        ((0, 0, 0), (6, 0, 0), np.s_[:, :, :]),
        ((10, 5, -20), (9, -4, 7), np.s_[::-1, :, :]),
        ((100, 0, 170), (0, 0, 0), np.s_[:, :, :]),
    ],
)
def test_map_to_series_reverts_hardened_transform(degrees, offset_mm, region):
    original = make_random_scan(OBLIQUE)
    transform = grid_of((1, 1, 1), (1, 1, 1), degrees, offset_mm).affine[:, [2, 1, 0, 3]]
    grid = Grid(OBLIQUE.shape, transform @ OBLIQUE.affine).crop(region)
    scan = Scan(original.voxels[region], grid)
    mask = Mask(make_shell(OBLIQUE).on(OBLIQUE)[region], grid)

    mapped = map_to_series(
        Result((Segment("a", mask, source=scan.identity),), grid), scan, save_dicom(original, "study")
    )
    export(mapped, "a.seg.dcm", dicom="study")

    assert_same_mask(read_mask("a.seg.dcm"), make_shell(OBLIQUE))


@pytest.mark.parametrize(
    ("degrees", "centre"), [((15, -20, 30), (13, -3, 5)), ((12, -20, 33), (7, -3, 5) + 5 * OBLIQUE.axes[0])]
)
def test_export_maps_back_mask_made_on_moved_scan(degrees, centre):
    original = read_scan(save_dicom(make_random_scan(OBLIQUE), "study"))
    moved_grid = grid_of(OBLIQUE.shape, OBLIQUE.spacing_mm, degrees, centre)
    mask = Mask(make_shell(OBLIQUE).on(OBLIQUE), moved_grid)
    segment = Segment("a", mask, source=Scan(original.voxels, moved_grid, uids=original.uids).identity)
    export(Result((segment,), moved_grid), "a.seg.dcm", dicom="study")
    assert_same_mask(read_mask("a.seg.dcm"), make_shell(OBLIQUE))


def test_export_flags_segment_between_voxel_centres():
    fine_grid = make_axial_grid(1, 48)
    tiny = Mask(np.ones((1, 2, 2)), fine_grid.crop(np.s_[1:2, 5:7, 5:7]))
    result = Result((Segment("shell", make_shell(fine_grid)), Segment("tiny", tiny)), fine_grid)
    flags = export(result, "a.seg.dcm", dicom=save_series("study", AXIAL))
    assert flags == ("Resampling to the scan's grid changed a segment from 0.004 ml to 0 ml.",)


def test_map_to_series_rejects_warped_volume():
    original = make_random_scan(OBLIQUE)
    warped = Scan(np.roll(original.voxels, 1, axis=1), OBLIQUE)
    with pytest.raises(GliomaSegError, match="not those of the DICOM series"):
        map_to_series(make_result(OBLIQUE), warped, save_dicom(original, "study"))
