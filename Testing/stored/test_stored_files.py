"""Files that version 0.1.0 wrote open whole, and give the values that it gave. `record.py` wrote them."""

import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import load_rows
from stored.snapshot import STORED_DIRECTORY, assert_result_matches, load_expected

import GliomaSegLib as lib
from GliomaSegLib import pipeline
from GliomaSegLib.cohort.review import Review
from GliomaSegLib.models import read_model
from GliomaSegLib.training.cases import read_pack

EXPECTED = load_expected("files.json")
RECORDED_BATCH_ROOT = "/tmp/gliomaseg-stored"
SEED = lib.Prompts(seeds=[[28, 12, 14]])
BOX = lib.Prompts(boxes=[lib.Box.between([0, -20, -12], [56, 44, 40])])
MODELS = {
    "lbp": ("lbp", SEED),
    "roi-svm": ("roi-svm", BOX),
    "ls-svm": ("ls-svm", BOX),
    "zoom": ("guided", SEED),
    "paper": ("unet", lib.Prompts()),
}


@pytest.fixture
def batch_directory(here):
    """A copy of the stored batch, with the absolute paths in results.csv pointing into the copy."""
    shutil.copytree(STORED_DIRECTORY / "batch", here, dirs_exist_ok=True)
    results_path = Path("out/results.csv")
    results_path.write_bytes(results_path.read_bytes().replace(RECORDED_BATCH_ROOT.encode(), bytes(Path.cwd())))
    return Path("out")


def read_segmentation_bytes(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.seg.nrrd")}


def get_verdicts(directory):
    review = Review(directory)
    return {row.case: review.verdict(index) for index, row in enumerate(review.rows)}


@pytest.mark.parametrize("name", EXPECTED["segmentations"])
def test_read_result_matches_recorded_values(name):
    assert_result_matches(lib.read_result(STORED_DIRECTORY / name), EXPECTED["segmentations"][name])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", ["whole"]),
        ("split", ["enhancing", "non-enhancing", "oedema"]),
        ("overlapping", ["whole", "enhancing"]),
    ],
)
def test_read_result_infers_structures(name, expected):
    assert [
        segment.structure for segment in lib.read_result(STORED_DIRECTORY / f"{name}.seg.nrrd").segments
    ] == expected


@pytest.mark.parametrize(("name", "sequence"), [("plain", "flair"), ("split", "t1c"), ("overlapping", "flair")])
def test_export_with_scan_preserves_recorded_values(gliomaseg, name, sequence):
    scan_path = STORED_DIRECTORY / f"{sequence}.nii.gz"
    gliomaseg("export", STORED_DIRECTORY / f"{name}.seg.nrrd", "--image", scan_path, "--out", "copy.seg.nrrd")
    assert_result_matches(lib.read_result("copy.seg.nrrd"), EXPECTED["segmentations"][f"{name}.seg.nrrd"])


@pytest.mark.parametrize("name", MODELS)
def test_stored_model_gives_recorded_mask(tmp_path, name):
    method, prompts = MODELS[name]
    model_path = tmp_path / f"{name}.npz"
    model_path.write_bytes(lzma.decompress((STORED_DIRECTORY / "models" / f"{name}.npz.xz").read_bytes()))
    scan = lib.read_scan(STORED_DIRECTORY / "flair.nii.gz", "flair")
    expected = lib.read_result(STORED_DIRECTORY / "models" / f"{name}.seg.nrrd")

    result = lib.segment(scan, method, prompts, model=model_path)

    assert read_model(model_path).digest == expected.provenance["model"]["digest"]
    assert result.provenance["model"] == expected.provenance["model"]
    assert [segment.name for segment in result.segments] == [segment.name for segment in expected.segments]
    assert expected.mask.volume_ml > 10
    # Rounding differs between processors, and may flip a voxel on the boundary.
    assert np.count_nonzero(result.array() != expected.mask.on(scan.grid)) <= 2


def test_read_pack_matches_recorded_values():
    cases = read_pack(STORED_DIRECTORY / "pack.npz")
    for case, expected in zip(cases, EXPECTED["pack"], strict=True):
        assert (case.patient, case.sequences) == (expected["patient"], expected["sequences"])
        assert (list(case.truth.shape), case.spacing_mm) == (expected["shape"], expected["spacing_mm"])
        assert case.scan().voxels.mean() == pytest.approx(expected["mean_intensity"], rel=1e-5)
        assert case.unpack()[1].volume_ml == pytest.approx(expected["truth_ml"])


def test_train_accepts_stored_pack(here):
    model = lib.train(STORED_DIRECTORY / "pack.npz", "roi-svm", "model.npz", validation=0)
    result = lib.segment(lib.read_scan(STORED_DIRECTORY / "flair.nii.gz", "flair"), "roi-svm", BOX, model=model)
    assert lib.compare(result.mask, lib.read_mask(STORED_DIRECTORY / "flair-truth.seg.nrrd")).dice > 0.95


def test_review_opens_stored_batch(batch_directory):
    assert get_verdicts(batch_directory) == {"accepted": "accepted", "corrected": "corrected", "open": ""}
    review = Review(batch_directory)
    _, result = review.load([row.case for row in review.rows].index("corrected"))
    assert_result_matches(result, EXPECTED["segmentations"]["batch/out/reviewed/corrected.seg.nrrd"])


@pytest.mark.parametrize("version", ["0.1.0", "99.0"])
def test_batch_resumes_without_recomputing(batch_directory, monkeypatch, version):
    monkeypatch.setattr(pipeline, "__version__", version)
    segmentations, rows = read_segmentation_bytes(batch_directory), load_rows(batch_directory / "results.csv")

    lib.batch("cases.csv", "roi-svm", batch_directory, model="roi-svm.npz")

    assert read_segmentation_bytes(batch_directory) == segmentations
    new_rows = load_rows(batch_directory / "results.csv")
    assert [{column: row[column] for column in rows[0]} for row in new_rows] == rows
    assert get_verdicts(batch_directory) == {"accepted": "accepted", "corrected": "corrected", "open": ""}


def test_moved_batch_resumes_with_new_image_paths(here):
    shutil.copytree(STORED_DIRECTORY / "batch", here, dirs_exist_ok=True)
    lib.batch("cases.csv", "roi-svm", "out", model="roi-svm.npz")
    assert {Path(row["image"]).parent for row in load_rows("out/results.csv")} == {Path.cwd()}


def test_recomputed_batch_keeps_review_decisions(batch_directory, monkeypatch):
    monkeypatch.setattr(pipeline, "__version__", "99.0")
    corrections = read_segmentation_bytes(batch_directory / "reviewed")

    rows = lib.batch("cases.csv", "roi-svm", batch_directory, model="roi-svm.npz", overwrite=True)

    assert [row.status for row in rows] == ["done"] * 3
    assert lib.read_result(batch_directory / "open.seg.nrrd").provenance["version"] == "99.0"
    assert read_segmentation_bytes(batch_directory / "reviewed") == corrections
    assert get_verdicts(batch_directory) == {"accepted": "accepted", "corrected": "corrected", "open": ""}
