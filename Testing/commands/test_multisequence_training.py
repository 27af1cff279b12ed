"""The multi-sequence network: its packed regions, its rendered patches, and training it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import head, save_masks, save_rows, save_scan
from scipy import ndimage

from GliomaSegLib import GliomaSegError, Mask, Prompts, segment, train
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.cli.main import main
from GliomaSegLib.networks.channels import INPUT_CHANNEL_COUNT
from GliomaSegLib.networks.multisequence import predict_primary_region
from GliomaSegLib.training import network as network_training
from GliomaSegLib.training.cases import LEVELS, PackedCase, compute_case_weights, read_pack
from GliomaSegLib.training.muon import Muon
from GliomaSegLib.training.patches.case_index import index_case
from GliomaSegLib.training.patches.config import PatchConfig
from GliomaSegLib.training.patches.filters import get_coordinates
from GliomaSegLib.training.patches.prompt_rendering import render_stroke
from GliomaSegLib.training.patches.source import MultisequenceSource, encode_inputs
from GliomaSegLib.training.patches.voxel_store import build_voxel_store, sample_volume
from GliomaSegLib.window import Window

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(scope="module")
def packed_cases():
    return [PackedCase.pack(str(seed), head(seed=seed).scan, head(seed=seed).truth) for seed in range(2)]


def test_pack_stores_regions_and_warns_about_faces(capsys, here):
    phantom = head()
    core = Mask(ndimage.binary_erosion(phantom.truth.voxels, iterations=2), phantom.truth.grid)
    save_scan(phantom.scan, "scan.nii")
    save_masks("truth.seg.nrrd", truth=phantom.truth)
    save_masks("labels.seg.nrrd", oedema=phantom.truth.without(core), necrosis=core)
    row = {"image": "scan.nii", "sequence": "flair", "truth": "truth.seg.nrrd", "labels": "labels.seg.nrrd"}

    assert main(["pack", str(save_rows("list.csv", [row])), "--out", "pack.npz"]) == 0

    assert "face" in capsys.readouterr().err
    (case,) = read_pack(here / "pack.npz")
    voxel_ml = np.prod(case.spacing_mm) / 1000
    volumes_ml = [case.get_region(name).sum() * voxel_ml for name in case.known_regions]
    assert volumes_ml == pytest.approx([phantom.truth.volume_ml, core.volume_ml, 0])


def test_case_weights_balance_groups_and_patients(packed_cases):
    names = [("large", "a"), ("large", "a"), ("large", "b"), ("large", "c"), ("large", "d"), ("small", "e")]
    weights = compute_case_weights([replace(packed_cases[0], group=group, patient=patient) for group, patient in names])
    assert weights * 12 == pytest.approx([1, 1, 2, 2, 2, 4])


def test_sample_volume_matches_scipy(packed_cases):
    case = packed_cases[1]
    voxels, levels = build_voxel_store(packed_cases, list(map(index_case, packed_cases)), "cpu")
    level = levels[1][0]
    matrix = np.random.default_rng(0).uniform(-1.5, 1.5, (3, 3))
    affine = np.column_stack([matrix, level.shape / 2])
    points = get_coordinates(8, 1, torch.device("cpu"))

    samples = sample_volume(
        voxels,
        torch.tensor([level.offset]),
        torch.tensor(level.shape[None]),
        torch.tensor(affine[None]).float(),
        torch.tensor(level.spacing_mm[None]).float(),
        torch.zeros(1, 3),
        points[None],
    )

    indices = matrix @ points.numpy().reshape(3, -1) + affine[:, 3:]
    codes = ndimage.map_coordinates(case.codes[0].astype(float), indices, order=1)
    np.testing.assert_allclose(samples[0, 0].flatten(), np.interp(codes, np.arange(256), LEVELS), atol=1e-3)


def test_simulated_prompts_lie_on_their_lesion(packed_cases):
    torch.manual_seed(0)
    config = PatchConfig(patch_size=32, prompted_probability=1, target_weights=(1, 0, 0, 0), slab_view_probability=0)
    source = MultisequenceSource(packed_cases, list(map(index_case, packed_cases)), config, 20, 0, "cpu", False)

    patches = source.render_patches(source.dataset.unflatten(source.dataset[0]))

    lesions = torch.nn.functional.max_pool3d(patches["labels"][:, 0], 2) > 0.5
    is_prompted = patches["prompts"][:, 0].gt(1.2) | patches["prompts"][:, 2:].gt(0).any(1)
    assert (lesions & is_prompted).flatten(1).any(1).all()


def test_inference_encodes_inputs_as_training_does():
    phantom, captured = head(), []
    scan = replace(phantom.scan, others=(head("t1c").scan,))
    seed = phantom.prompts.seeds[0]
    window = Window.fixed(scan.head, scan.head.grid.to_index(seed + 3), 64, 32)

    def capture_inputs(inputs):
        captured.append(inputs.copy())
        return np.zeros((1, 24, 16, 16, 16), np.float32)

    predict_primary_region(capture_inputs, scan, window, [seed], [], None, phantom.truth, [()])

    images = np.zeros((1, 4, 32, 32, 32), np.float32)
    images[0, :2] = [window.image(volume) for volume in scan.heads.values()]
    point = torch.tensor(window.grid.to_index(seed) - 15.5).float()[None]
    cells = get_coordinates(32, 2, torch.device("cpu"))
    click = render_stroke(point, torch.ones(1, 1, 32, 32, 32, dtype=torch.bool), torch.zeros(1), cells)
    state = {
        "images": torch.tensor(images),
        "present": torch.tensor([[1.0, 1, 0, 0]]),
        "previous": torch.tensor(2 * window.shares(phantom.truth) - 1)[None, None],
        "prompts": torch.cat([click, torch.zeros(1, 3, 16, 16, 16)], 1),
        "region": torch.tensor([-1.0]),
        "spacing_mm": torch.tensor([2.0]),
        "thickness_mm": torch.tensor([scan.grid.spacing_mm.max()]).float(),
    }
    assert captured[0].shape[1] == INPUT_CHANNEL_COUNT
    np.testing.assert_allclose(captured[0], encode_inputs(state), atol=1e-4)


def test_muon_matches_torch_muon():
    torch.manual_seed(0)
    actual = torch.nn.Parameter(torch.randn(12, 30))
    expected = torch.nn.Parameter(actual.detach().clone())
    optimisers = [
        Muon([actual], weight_decay=0.1, momentum=0.9),
        torch.optim.Muon([expected], weight_decay=0.1, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        actual.grad = torch.randn(12, 30)
        expected.grad = actual.grad.clone()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.5
            optimiser.step()
    torch.testing.assert_close(actual, expected, atol=0.03, rtol=0)


def test_network_learns_from_random_weights(packed_cases, monkeypatch):
    config = PatchConfig(patch_size=32, prompted_probability=1, target_weights=(1, 0, 0, 0), correction_fraction=0)
    monkeypatch.setattr(network_training, "PATCH_CONFIG", config)

    train(packed_cases, "guided", "model.npz", architecture="multisequence", steps=60, batch=4, validation=0)

    unseen = head(seed=9)
    result = segment(unseen.scan, "guided", Prompts(boxes=unseen.prompts.boxes), model="model.npz")
    assert dice(result.mask, unseen.truth) > 0.6
    assert segment(unseen.scan, "unet", model="model.npz").provenance["model"] == result.provenance["model"]
    with pytest.raises(GliomaSegError, match="works from flair, but got t1c"):
        segment(head("t1c").scan, "unet", model="model.npz")


def test_minutes_end_the_run_before_steps(packed_cases):
    model = train(packed_cases, "unet", "model.npz", steps=1000, minutes=1e-6, batch=2, validation=0)
    assert model.details["steps"] == 1
