import json
from dataclasses import replace

import numpy as np
import pytest
from samples import grid_of, head, save_masks, save_rows, save_scan

from GliomaSegLib import Cancelled, GliomaSegError, Scan, segment, train
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.geometry import resample
from GliomaSegLib.models import FORMAT, RESOURCES, Model, load_model, read_model
from GliomaSegLib.networks.onnx_backend import onnx_runner
from GliomaSegLib.training.cases import PackedCase
from GliomaSegLib.training.plan import Plan
from GliomaSegLib.training.train import split

pytestmark = pytest.mark.usefixtures("here")
QUICK = {"steps": 4, "batch": 2, "validation": 0}


@pytest.fixture(scope="module")
def packed():
    return [PackedCase.pack(str(n), head(seed=n).scan, head(seed=n).truth) for n in range(3)]


@pytest.fixture
def cases():
    for n in range(3):
        save_scan(head(seed=n).scan, f"{n}.nii")
        save_masks(f"{n}.seg.nrrd", truth=head(seed=n).truth)
    return save_rows(
        "list.csv", [{"image": f"{n}.nii", "sequence": "flair", "truth": f"{n}.seg.nrrd"} for n in range(3)]
    )


@pytest.mark.parametrize("name", ["roi-svm", "ls-svm", "lbp"])
def test_a_classical_model_learns_and_is_used(gliomaseg, cases, here, name):
    assert "1 held-out scans" in gliomaseg("train", cases, "--method", name, "--validation", 0.3, "--out", "m.npz")
    unseen = head(seed=9)
    result = segment(unseen.scan, name, unseen.prompts, model="m.npz")
    assert dice(result.mask, unseen.truth) > 0.85
    assert result.provenance["model"]["digest"] != load_model(name).digest
    assert (here / "m.npz.curve.png").exists()
    with pytest.raises(GliomaSegError, match="works from flair, but got t1c"):
        segment(head("t1c").scan, name, unseen.prompts, model="m.npz")


def test_a_pack_trains_the_same_model_as_its_list(gliomaseg, cases):
    gliomaseg("pack", cases, "--out", "pack.npz")
    digests = [
        train(source, "roi-svm", f"{n}.npz", validation=0, seed=seed).digest
        for n, (source, seed) in enumerate([(cases, 0), ("pack.npz", 0), (cases, 1)])
    ]
    assert digests[0] == digests[1] != digests[2]


def test_no_patient_is_on_both_sides(packed):
    twice = [replace(packed[0], patient=str(n % 10)) for n in range(20)]
    kept, held = split(twice, Plan(validation=0.3))
    assert len(held) == 6
    assert {case.patient for case in kept}.isdisjoint(case.patient for case in held)


def test_an_interrupted_network_resumes_to_the_same_weights(packed, here):
    seen = []

    def stop_midway(fraction, _message):
        seen.append(fraction)
        if 0.5 < fraction < 0.6 and not (here / "stopped").exists():
            (here / "stopped").touch()
            raise Cancelled

    with pytest.raises(Cancelled):
        train(packed, "unet", "a.npz", progress=stop_midway, **QUICK)
    with pytest.raises(GliomaSegError, match="other cases or options"):
        train(packed[:2], "unet", "a.npz", **QUICK)
    seen.clear()
    assert (
        train(packed, "unet", "a.npz", progress=stop_midway, **QUICK).digest
        == train(packed, "unet", "b.npz", **QUICK).digest
    )
    assert min(seen) > 0.6
    assert not list(here.glob("*.checkpoint"))


def test_fine_tuning_starts_from_the_bundled_weights(packed):
    model = train(packed, "guided", "m.npz", start_from="bundled", steps=3, batch=2, rate=1e-4, validation=0.3)
    assert model.details["started_from"] == load_model("guided").digest != model.digest
    assert model.details["validation_dice"] > 0.9


def test_two_sequences_on_different_grids_are_aligned_in_patient_space():
    made, other = head(), grid_of((30, 300, 260), (5, 0.7, 0.7), centre=(6, -9, 3))
    t1c = Scan(resample(head("t1c").scan.voxels, made.scan.grid, other, order=1), other, "t1c")
    scan = replace(made.scan, others=(t1c,))
    aligned = scan.heads["t1c"].scaled()
    assert np.corrcoef(aligned.ravel(), head("t1c").scan.head.scaled().ravel())[0, 1] > 0.9
    model = train(PackedCase.pack("a", scan, made.truth), "unet", "m.npz", start_from="bundled", rate=1e-5, **QUICK)
    assert dice(segment(scan, "unet", model=model).mask, made.truth) > 0.9
    with pytest.raises(GliomaSegError, match="works from flair with t1c, but got flair"):
        segment(made.scan, "unet", model=model)


def test_the_papers_architecture_trains_and_runs(packed):
    model = train(packed, "unet", "m.npz", architecture="paper", **QUICK)
    assert sum(array.size for array in model.arrays.values()) == 1_941_105
    assert segment(head().scan, "unet", model="m.npz").provenance["model"]["digest"] == model.digest


@pytest.mark.parametrize("architecture", ["zoom", "paper"])
def test_both_back_ends_agree(architecture):
    import torch

    from GliomaSegLib.networks.torch_backend import Network, torch_runner

    if architecture == "zoom":
        model, shape = load_model("guided"), (1, 16, 24, 32, 24)
    else:
        model, shape = (
            Model("unet", [["flair"]], Network("paper", 3).arrays(), {"architecture": "paper", "channels": 3}),
            (2, 3, 64, 64),
        )
    batch = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = torch_runner(model, "cuda" if torch.cuda.is_available() else "cpu")(batch)
    assert expected.std() > 0.05
    np.testing.assert_allclose(onnx_runner(model)(batch), expected, atol=2e-3, rtol=1e-3)


def test_a_damaged_newer_or_pickled_model_is_refused_by_name(here):
    data = (RESOURCES / "Models" / "roi-svm.npz").read_bytes()
    (here / "cut.npz").write_bytes(data[: len(data) // 2])
    np.savez("newer.npz", header=np.frombuffer(json.dumps({"gliomaseg_model": FORMAT + 1}).encode(), np.uint8))
    np.savez("pickled.npz", header=np.array([{"runs": "code"}], object))
    for name, message in ("cut.npz", "damaged"), ("newer.npz", "newer GliomaSeg"), ("pickled.npz", "damaged"):
        with pytest.raises(GliomaSegError, match=f"{name}.* {message}"):
            read_model(here / name)
