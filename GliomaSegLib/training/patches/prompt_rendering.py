"""Simulates a user's first prompt and later corrections on the device, as input channels 32 to 43.

`cells` holds the coordinates (3, n, n, n) of the network's cells, in voxels from the patch centre.
"""

import torch
from torch import Tensor
from torch.nn import functional

from GliomaSegLib.networks.channels import POINT_DECAY_CELLS
from GliomaSegLib.training.patches.filters import (
    Batch,
    apply_gaussian,
    apply_separable,
    build_gaussian_matrices,
    expand,
    sample_smooth_noise,
)
from GliomaSegLib.training.patches.image_rendering import expand_scalar

SCRIBBLE_POINT_COUNT = 9
MAX_CORRECTION_ROUNDS = 6
# Errors on training cases are far smaller than on new cases, so most first corrections get an artificial error.
PERTURBED_PREVIOUS_PROBABILITY = 0.3
PERTURBED_TARGET_PROBABILITY = 0.3
CORRECTION_SCRIBBLE_PROBABILITY = 0.2


def select_region(labels: Tensor, region: Tensor) -> Tensor:
    """Return the core channel where `region` is positive, and the whole-tumour channel elsewhere."""
    return torch.where(expand_scalar(region) > 0, labels[:, 1:2], labels[:, :1])


def find_maximum(scores: Tensor) -> Tensor:
    """Return the position of each sample's maximum, in voxels from the patch centre."""
    size, index = scores.shape[-1], scores.flatten(1).argmax(1)
    return torch.stack([index // size**2, index // size % size, index % size], 1) - (size - 1) / 2


def render_stroke(point: Tensor, allowed: Tensor, length: Tensor, cells: Tensor) -> Tensor:
    """Return the heat map of a click, or of an in-plane scribble of `length` voxels each way that stays in `allowed`."""
    count, size, device = len(point), allowed.shape[-1], point.device
    in_plane = (torch.randint(3, (count, 1), device=device) != torch.arange(3, device=device)).float()
    direction = functional.normalize(torch.randn(count, 3, device=device) * in_plane, dim=1)
    bend = torch.randn(count, 3, device=device) * in_plane * 0.3
    along = torch.linspace(-1, 1, SCRIBBLE_POINT_COUNT, device=device)[:, None]
    points = point[:, None] + (direction[:, None] * along + bend[:, None] * along**2) * length[:, None, None]
    index = (points + size / 2).long().clamp(0, size - 1)
    is_allowed = allowed.flatten(1).gather(1, (index[..., 0] * size + index[..., 1]) * size + index[..., 2])
    points = torch.where(is_allowed[..., None], points, point[:, None])
    distance_cells = (cells - expand(points)).square().sum(2).amin(1, keepdim=True).sqrt() / 2
    return 2 * torch.exp(-distance_cells / POINT_DECAY_CELLS)


def simulate_first_prompts(parameters: Batch, target: Tensor, coordinates: Tensor, cells: Tensor) -> Tensor:
    """Return channels 40 to 43 for a click, scribble, box or lasso on the part of `target` within the sample's `focus`."""
    squared_distance = (coordinates - expand(parameters["seed"])).square().sum(1, keepdim=True)
    seed = find_maximum((target > 0.5) * 100.0 - squared_distance)
    positive = render_stroke(seed, target > 0.5, parameters["scribble_length"], cells)
    positive = positive * expand_scalar(parameters["use_seed"])

    focus = expand(parameters["focus"])
    lesion = functional.avg_pool3d(target, 2) * ((cells >= focus[:, 0]) & (cells <= focus[:, 1])).all(1, keepdim=True)
    occupied = lesion >= (0.3 * lesion.amax((2, 3, 4), keepdim=True)).clamp(min=1e-3)
    occupied = occupied | ((cells - expand(seed)).abs().amax(1, keepdim=True) <= 1)
    projection = torch.einsum("bca,aijk->bcijk", parameters["box_axes"], cells)
    low = torch.where(occupied, projection, 1e3).amin((2, 3, 4)) - 1 - parameters["box_margin"][:, 0]
    high = torch.where(occupied, projection, -1e3).amax((2, 3, 4)) + 1 + parameters["box_margin"][:, 1]
    box_depth = torch.minimum(projection - expand(low), expand(high) - projection)
    box = box_depth.amin(1, keepdim=True).clamp(-1, 1) * expand_scalar(parameters["use_box"])
    return torch.cat([positive, torch.zeros_like(positive), box, render_lasso(parameters, lesion, box_depth, cells)], 1)


def render_lasso(parameters: Batch, lesion: Tensor, box_depth: Tensor, cells: Tensor) -> Tensor:
    """Return a freehand outline of `lesion`, or the section of its box, on one slice."""
    normal = expand(parameters["lasso_axis"])
    offset = (cells * normal).sum(1, keepdim=True) - expand_scalar(parameters["lasso_position"])
    on_slice = (1 - offset.abs() / 2).clamp(min=0)
    sigma = parameters["lasso_sigma"][:, None] * (1 - parameters["lasso_axis"])
    smoothed = apply_separable(lesion, build_gaussian_matrices(sigma[:, None], lesion.shape[-1]))
    jitter = sample_smooth_noise(lesion, 1, 6) * expand_scalar(parameters["lasso_sigma"]) * 0.25
    peak = (smoothed * (on_slice > 0)).amax((2, 3, 4), keepdim=True)
    threshold = expand_scalar(parameters["lasso_threshold"]) * torch.exp(jitter) * peak
    freehand = ((smoothed / threshold.clamp(min=1e-3) - 1) * 3).clamp(-1, 1)
    rectangle = (box_depth + 1e3 * normal).amin(1, keepdim=True).clamp(-1, 1)
    lasso = torch.where(expand_scalar(parameters["lasso_rectangle"]) > 0, rectangle, freehand)
    return lasso * on_slice * expand_scalar(parameters["use_lasso"])


def simulate_rater_variation(state: Batch, mask: Tensor) -> Tensor:
    """Return another plausible version of `mask`: a part added or removed along image contours, or a smooth distortion."""
    uniform = expand(torch.rand(len(mask), 6, device=mask.device)).unsqueeze(2).unbind(1)
    noise = sample_smooth_noise(mask, 3, 4)
    small_sigma = torch.full_like(state["region"], 0.9)
    weights = functional.normalize(state["present"] * torch.rand_like(state["present"]) ** 3, 1, 1)
    image = apply_gaussian((state["images"] * expand(weights)).sum(1, keepdim=True), small_sigma)
    voxel_count = mask.sum((2, 3, 4), keepdim=True) + 1
    mean = (image * mask).sum((2, 3, 4), keepdim=True) / voxel_count
    deviation = (((image - mean).square() * mask).sum((2, 3, 4), keepdim=True) / voxel_count).sqrt() + 0.03
    score = (image - mean) / deviation * torch.where(mean > 1, 1.0, -1.0)
    halo = apply_gaussian(mask, 1.5 + 5 * uniform[0].flatten())
    local = noise[:, :1] > 1.2 * uniform[1] - 0.7

    removed = mask * ~(local & (score + noise[:, 1:2] * uniform[2] * 1.5 < 2 * uniform[3] - 0.9))
    similar = (score + noise[:, 1:2] * 0.7 > -1 - 2.5 * uniform[3]) & (image > 0.35)
    added = torch.maximum(mask, (local & similar & (halo > 0.03)).float())
    distorted = (halo + noise[:, 2:] * 0.3 * (halo > 0.01) > 0.25 + 0.4 * uniform[4]).float()
    other_region = select_region(state["labels"], -state["region"])
    other_region = torch.maximum(other_region, mask * ((noise[:, 2:] > 0) | (expand_scalar(state["region"]) > 0)))
    kind = uniform[5]
    varied = torch.where(kind < 0.33, removed, torch.where(kind < 0.66, added, distorted))
    varied = torch.where(kind > 0.8, torch.where(local, other_region, mask), varied)
    return (apply_gaussian(varied, small_sigma) * 3 - 1).clamp(0, 1)


def simulate_corrections(state: Batch, probabilities: Tensor, count: int, cells: Tensor) -> Batch:
    """Return the next round of `count` samples of `state`, each with one more click or scribble in a large error."""
    priority = torch.rand_like(state["region"]) * state["correctable"] * (state["round"] < MAX_CORRECTION_ROUNDS)
    selected = priority.topk(count).indices
    state = {name: values[selected] for name, values in state.items()}
    region, labels = state["region"], state["labels"]
    target = select_region(labels, region)
    previous = (select_region(probabilities[selected].float(), region) * 6 - 2.5).clamp(0, 1)

    uniform = torch.rand(5, count, device=region.device)
    is_first = state["round"] == 0
    perturb_previous = is_first & (uniform[0] < PERTURBED_PREVIOUS_PROBABILITY)
    perturb_target = is_first & (uniform[0] > 1 - PERTURBED_TARGET_PROBABILITY)
    perturbed = simulate_rater_variation(state, target)
    previous = torch.where(expand_scalar(perturb_previous), perturbed, previous)
    target = torch.where(expand_scalar(perturb_target), perturbed, target)
    keep_prompts = ~(perturb_target | (perturb_previous & (uniform[1] < 0.4)))

    error = (target > 0.5).float() - (previous > 0.5).float()
    depth = apply_gaussian(error, 1 + uniform[2] * 1.5) * error * (1 + 0.15 * sample_smooth_noise(error, 1, 8))
    sign = error.flatten(1).gather(1, depth.flatten(1).argmax(1, keepdim=True))
    length = (uniform[3] < CORRECTION_SCRIBBLE_PROBABILITY) * (3 + 12 * uniform[4])
    stroke = render_stroke(find_maximum(depth), error == expand(sign), length, cells)
    points = stroke * expand(torch.cat([sign > 0, sign < 0], 1))
    prompts = state["prompts"] * expand_scalar(keep_prompts)
    is_prompted_region = torch.stack([region <= 0, region > 0, torch.zeros_like(is_first)], 1)
    return state | {
        "labels": torch.where(expand(is_prompted_region), target, labels),
        "region_weight": state["region_weight"] * (is_prompted_region | ~perturb_target[:, None]),
        "prompts": torch.cat([torch.maximum(prompts[:, :2], points), prompts[:, 2:]], 1),
        "previous": 2 * previous - 1,
        "emphasis": points.sum(1, keepdim=True),
        "round": state["round"] + 1,
    }
