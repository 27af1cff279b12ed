"""Renders the images and labels of a batch of patches on the device, from the sampler's parameters.

Images are (batch, 4, *patch) in the order of SEQUENCES, with air at 0 and brain at 1. Labels are (batch, 3, *patch) in
the order of REGIONS. `unknown` marks voxels whose core and enhancing labels are not known.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from GliomaSegLib.head import BRIGHTEST
from GliomaSegLib.training.patches.filters import (
    Batch,
    apply_gaussian,
    apply_separable,
    build_acquisition_matrices,
    expand,
    get_coordinates,
    sample_smooth_noise,
)
from GliomaSegLib.training.patches.voxel_store import MIN_DISTANCE_MM, sample_volume

# Channel counts and knots an axis of the random fields: channels 0-1 are coarse, 2-3 medium and 4 fine.
NOISE_FIELDS = ((2, 5), (2, 12), (1, 24))
SCALP_LAYER = 5  # the index of subcutaneous fat in `skull_levels`
SOURCE_FIELDS = ("offset", "shape", "affine", "spacing_mm", "reflect")


def expand_scalar(values: Tensor) -> Tensor:
    """Broadcast one value for each sample over channels and space."""
    return expand(values[:, None])


class ImageRenderer:
    """`compile_function` wraps the two element-wise stages, which are limited by memory bandwidth unless they are fused."""

    def __init__(self, voxels: Tensor, patch_size: int, compile_function: Callable[[Callable], Callable]) -> None:
        self.voxels = voxels
        self.coordinates = get_coordinates(patch_size, 1, voxels.device)
        self.sample_volume = compile_function(sample_volume)
        self.compose_images = compile_function(compose_images)

    def render(self, parameters: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the images, the labels and `unknown`."""
        coordinates = self.coordinates.expand(len(parameters["warp"]), -1, -1, -1, -1)
        points = torch.addcmul(coordinates, sample_smooth_noise(coordinates, 3, 6), expand_scalar(parameters["warp"]))
        host, donor = (
            self.sample_volume(self.voxels, *(parameters[f"{source}_{field}"] for field in SOURCE_FIELDS), points)
            for source in ("host", "donor")
        )
        noise = torch.cat([sample_smooth_noise(points, *field) for field in NOISE_FIELDS], 1)
        donor_halo = apply_gaussian(donor[:, 4:5], 1.5 / parameters["spacing_mm"])
        images, labels, unknown = self.compose_images(parameters, host, donor, donor_halo, noise, points)
        acquisition = {name: parameters[name] for name in ("thickness", "phase", "shift", "sharpness")}
        images = apply_separable(images, build_acquisition_matrices(**acquisition, size=images.shape[-1]))
        projection = torch.einsum("ba,aijk->bijk", parameters["view_normal"], self.coordinates)[:, None]
        limits = expand(parameters["view_limits"])
        visible = (projection > limits[:, :1]) & (projection < limits[:, 1:])
        return (images * visible).clamp(0, BRIGHTEST), labels * visible, unknown * visible


def compose_images(
    parameters: Batch, host: Tensor, donor: Tensor, donor_halo: Tensor, noise: Tensor, points: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Add a skull, a transplanted lesion, synthetic lesions and intensity changes to the `host` samples."""
    is_uniform = expand_scalar(parameters["uniform_background"]) > 0
    images = torch.where(is_uniform, 1.0, host[:, :4])
    labels = torch.where(is_uniform, 0.0, host[:, 4:7])
    distance_mm = torch.where(is_uniform, MIN_DISTANCE_MM, host[:, 7:])
    unknown = labels[:, :1] * expand_scalar(parameters["host_core_unknown"])
    images = add_skull(parameters, images, distance_mm, noise)

    in_brain = (0.5 - distance_mm / expand_scalar(parameters["spacing_mm"])).clamp(0, 1)
    alpha = (3 * donor_halo - 0.15).clamp(0, 1) * (0.5 - donor[:, 7:]).clamp(0, 1) * in_brain
    alpha = alpha * expand_scalar(parameters["use_donor"])
    images = torch.lerp(images, donor[:, :4], alpha)
    labels = torch.maximum(labels * (1 - alpha * donor[:, 4:5]), donor[:, 4:7] * alpha)
    unknown = torch.maximum(
        unknown * (1 - alpha), alpha * donor[:, 4:5] * expand_scalar(parameters["donor_core_unknown"])
    )

    # The pre-contrast image in place of the contrast image is a tumour that does not enhance.
    swap = expand_scalar(parameters["remove_contrast"])
    images = torch.cat([images[:, :1], torch.lerp(images[:, 1:2], images[:, 2:3], swap), images[:, 2:]], 1)
    labels = torch.cat([labels[:, :2], labels[:, 2:] * (1 - swap)], 1)

    for index in range(parameters["lesion_centre"].shape[1]):
        lesion = {
            name.removeprefix("lesion_"): values[:, index]
            for name, values in parameters.items()
            if name.startswith("lesion_")
        }
        images, labels = add_lesion(lesion, images, labels, distance_mm, noise, points, parameters["spacing_mm"])
    return vary_intensities(parameters, images, labels, noise, points), labels, unknown


def add_skull(parameters: Batch, images: Tensor, distance_mm: Tensor, noise: Tensor) -> Tensor:
    """Surround a skull-stripped brain with layers of dura, bone, marrow and scalp, and with patches of soft tissue."""
    depth_mm = distance_mm + noise[:, :1] * (distance_mm / 4).clamp(0, 1.5)
    knots_mm, levels = expand(parameters["skull_knots_mm"]), expand(parameters["skull_levels"])
    skull = torch.zeros_like(images)
    for layer in range(knots_mm.shape[1] - 1):
        start, stop = knots_mm[:, layer : layer + 1], knots_mm[:, layer + 1 : layer + 2]
        width_mm = torch.maximum(stop - start, expand_scalar(parameters["spacing_mm"]))
        ramp = ((depth_mm - (start + stop) / 2) / width_mm + 0.5).clamp(0, 1)
        skull = skull + ramp * (levels[:, :, layer + 1] - levels[:, :, layer])
    soft_tissue = ((noise[:, 1:2] - expand_scalar(parameters["soft_tissue_threshold"])) * 3).clamp(0, 1)
    soft_tissue = soft_tissue * ((distance_mm - 5) / 3).clamp(0, 1)
    soft_tissue = soft_tissue * (0.7 + (noise[:, 4:5] * 2).clamp(0, 1) * (levels[:, :, SCALP_LAYER] - 0.7))
    texture = (1 + 0.25 * noise[:, 2:3] + 0.2 * noise[:, 3:4]).clamp(min=0)
    background = (1 - images / 0.3).clamp(0, 1)
    return images + torch.maximum(skull, soft_tissue) * texture * background * expand_scalar(parameters["add_skull"])


def add_lesion(
    lesion: Batch,
    images: Tensor,
    labels: Tensor,
    distance_mm: Tensor,
    noise: Tensor,
    points: Tensor,
    spacing_mm: Tensor,
) -> tuple[Tensor, Tensor]:
    """Add a rough ellipsoid with an optional necrotic centre and surrounding oedema, clipped at the brain surface."""
    enabled = expand_scalar(lesion["enabled"])
    radius = ((points - expand(lesion["centre"])) / expand(lesion["radii"])).square().sum(1, keepdim=True).sqrt()
    radius = radius * (1 + expand_scalar(lesion["roughness"]) * noise[:, 2:3])
    depth_mm = (1 - radius) * expand_scalar(lesion["radius_mm"])
    edge_mm = expand_scalar(spacing_mm + lesion["blur_mm"])
    core = (0.5 + torch.minimum(depth_mm, 2 - distance_mm) / edge_mm).clamp(0, 1) * enabled
    oedema_mm = expand_scalar(lesion["oedema_mm"]) * (1 + 0.18 * noise[:, 3:4] + 0.45 * noise[:, :1]).clamp(min=0)
    oedema = (0.5 + torch.minimum(depth_mm + oedema_mm, -2 - distance_mm) / (edge_mm + 1.5)).clamp(0, 1) * enabled
    rim_mm = expand_scalar(lesion["rim_mm"]) * (1 + 0.4 * noise[:, 4:5]).clamp(min=0.2)
    necrosis = ((depth_mm - rim_mm) / edge_mm + 0.5).clamp(0, 1)
    level = torch.lerp(expand(lesion["level"]), expand(lesion["necrosis_level"]), necrosis)
    level = level * (1 + expand_scalar(lesion["texture"]) * noise[:, 4:5])
    oedema_level = expand(lesion["oedema_level"]) * images.clamp(0.5, 1.3) ** 0.4
    images = torch.lerp(torch.lerp(images, oedema_level, oedema * (1 - labels[:, :1])), level, core)
    return images, torch.maximum(labels, torch.cat([torch.maximum(core, oedema), core, core * (1 - necrosis)], 1))


def vary_intensities(parameters: Batch, images: Tensor, labels: Tensor, noise: Tensor, points: Tensor) -> Tensor:
    """Apply tumour contrast, gamma, gain, a bias field and noise, independently for each sequence."""
    images = images + (images - 1) * labels[:, :1] * expand(parameters["tumour_contrast"])
    images = images.clamp(1e-4, 1) ** expand(parameters["gamma"]) + (images - 1).clamp(min=0) * expand(
        parameters["bright_scale"]
    )
    bias = expand(parameters["bias_noise"]) * noise[:, :1]
    for axis in range(3):
        bias = bias + expand(parameters["bias_slope"][:, :, axis]) * points[:, axis : axis + 1]
    images = images * expand(parameters["gain"]) * torch.exp(bias)
    return (images + torch.randn_like(images) * expand(parameters["noise_sigma"])).abs()
