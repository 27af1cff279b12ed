"""Draws the random parameters of each training patch on the CPU: its case, lesion, window and prompt.

A pose is the 3×3 matrix from patch millimetres to case millimetres. Positions are patch millimetres unless a name says
otherwise; the rendering parameters are voxels from the patch centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from GliomaSegLib.geometry import Array
from GliomaSegLib.networks.channels import REGION_PROMPT_VALUES, REGIONS, SEQUENCES
from GliomaSegLib.networks.encoding import window_size_mm
from GliomaSegLib.training.patches.appearance_sampling import (
    MIN_THICK_SLICE_MM,
    Parameters,
    sample_acquisition,
    sample_intensities,
    sample_log_uniform,
    sample_skull,
    sample_synthetic_lesion,
)
from GliomaSegLib.training.patches.case_index import CaseIndex
from GliomaSegLib.training.patches.config import PatchConfig
from GliomaSegLib.training.patches.voxel_store import StoredVolume

TARGET_KINDS = ("own", "donor", "synthetic", "healthy")
PROMPT_KINDS = ("coarse click", "click", "box", "lasso")
SYNTHETIC_LESION_COUNT = 2
MIN_COARSE_LEVEL_SPACING_MM = 2.1
# Box margins in mm and their frequencies: typical, tight, loose and uneven.
BOX_MARGINS_MM, BOX_MARGIN_WEIGHTS = ((1, 9), (-2, 3), (4, 24), (-3, 15)), (0.45, 0.17, 0.22, 0.16)


@dataclass(frozen=True, eq=False)
class Target:
    """The lesion that a patch is about, with what must be rendered to produce it. `site` is where a donor's is placed."""

    kind: str
    region: str
    points: Array
    site: Array
    donor: int
    donor_pose: Array
    donor_centre_mm: Array
    synthetic_lesions: list[Parameters]


def choose_index(rng: Generator, weights: Sequence[float] | Array) -> int:
    cumulative = np.cumsum(weights)
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right"))


def choose_lesion(rng: Generator, lesions: list[Array]) -> Array:
    return lesions[choose_index(rng, [(np.ptp(points, axis=0).sum() + 10) ** 2 for points in lesions])]


class PatchSampler:
    def __init__(
        self,
        cases: Sequence[CaseIndex],
        case_weights: Array,
        levels: Sequence[Sequence[StoredVolume]],
        config: PatchConfig,
    ) -> None:
        self.cases, self.levels, self.config = cases, levels, config
        present = np.array([case.present for case in cases])
        self.sequence_sets = [np.isin(SEQUENCES, names.split("+")) for names in config.sequence_weights]
        self.host_weights = [case_weights * (present >= sequences).all(1) for sequences in self.sequence_sets]
        is_available = [weights.any() for weights in self.host_weights]
        self.sequence_weights = np.array(list(config.sequence_weights.values())) * is_available
        self.can_donate = {
            region: np.array([bool(case.known[0] and case.lesions[region] and not case.is_slab) for case in cases])
            for region in REGION_PROMPT_VALUES
        }

    def sample_batch(self, rng: Generator, count: int) -> dict[str, Array]:
        samples = [self.sample_patch(rng) for _ in range(count)]
        return {
            name: np.array(
                [sample[name] for sample in samples], np.int64 if name.endswith(("_offset", "_shape")) else np.float32
            )
            for name in samples[0]
        }

    def sample_patch(self, rng: Generator) -> Parameters:
        config = self.config
        set_index = choose_index(rng, self.sequence_weights)
        present, host_index = self.sequence_sets[set_index], choose_index(rng, self.host_weights[set_index])
        host, prompted = self.cases[host_index], rng.random() < config.prompted_probability
        scale = rng.uniform(0.45, 0.85) if prompted and rng.random() < 0.05 else 1.0
        any_orientation = (
            config.slab_any_orientation_probability if host.is_slab else config.any_orientation_probability
        )
        pose = self._sample_pose(rng, host, rng.random() < any_orientation, scale)
        target = self._sample_target(rng, host, set_index, prompted, pose)
        prompt = (
            PROMPT_KINDS[choose_index(rng, config.prompt_weights[: 2 if target.kind == "healthy" else 4])]
            if prompted
            else None
        )
        margin_mm = _sample_box_margins(rng, np.ptp(target.points, axis=0))
        seed = target.site if target.kind == "healthy" else rng.choice(target.points)
        centre, size_mm = self._sample_window(rng, host, pose, target, prompt, seed, margin_mm)
        step_mm = size_mm / config.patch_size

        # A mirrored slab has tissue on both sides, as the same lesion has in a whole head.
        reflect = host.is_slab and prompt not in ("box", "lasso") and rng.random() < config.slab_reflection_probability
        donor = self.cases[target.donor]
        donor_centre_mm = target.donor_centre_mm + target.donor_pose @ (centre - target.site)
        lesions = [
            lesion | {"centre": (lesion["centre"] - centre) / step_mm, "radii": lesion["radii"] / step_mm}
            for lesion in target.synthetic_lesions
        ]
        uniform_background = target.kind == "synthetic" and prompted and rng.random() < 0.06
        lesion_source = donor if target.kind == "donor" else host
        can_remove_contrast = target.kind in ("own", "donor") and all(
            case.present[2] and case.known[1] for case in (host, lesion_source)
        )
        return {
            **self._describe_source("host", host_index, pose * step_mm, pose @ centre, reflect),
            **self._describe_source("donor", target.donor, target.donor_pose * step_mm, donor_centre_mm, reflect=False),
            **{f"lesion_{name}": [lesion[name] for lesion in lesions] for name in lesions[0]},
            **self._describe_prompt(
                rng, prompt, (target.points - centre) / step_mm, (seed - centre) / step_mm, margin_mm / step_mm, step_mm
            ),
            **sample_skull(rng),
            **sample_intensities(rng, config, step_mm),
            **sample_acquisition(rng, config, host, present, pose, step_mm, target.kind in ("donor", "synthetic")),
            "present": present,
            "region": REGION_PROMPT_VALUES[target.region] * prompted,
            "region_weight": _get_region_weights(host, present, target.region if prompted else None),
            "spacing_mm": step_mm.prod() ** (1 / 3),
            "correctable": prompt in ("click", "box", "lasso") and target.kind != "healthy",
            "warp": rng.uniform(*config.warp_voxels) * (rng.random() < config.warp_probability),
            "uniform_background": uniform_background,
            "add_skull": not (host.has_skull or uniform_background) and rng.random() < config.skull_probability,
            "use_donor": target.kind == "donor",
            "remove_contrast": can_remove_contrast and rng.random() < config.remove_contrast_probability,
        }

    def _sample_pose(self, rng: Generator, case: CaseIndex, any_orientation: bool, scale: float) -> Array:
        rotation = rng.normal(0, self.config.rotation_sigma_rad, 3) * (rng.random() < 0.8)
        if case.spacing_mm.max() > MIN_THICK_SLICE_MM and rng.random() < 0.75:
            rotation *= np.arange(3) == case.spacing_mm.argmax()  # at inference, windows are parallel to the slices
        flips = np.where(
            rng.random(3) < ([0.5] * 3 if any_orientation else [0.5 if case.is_slab else 0.1, 0.25, 0.5]), -1, 1
        )
        zoom = sample_log_uniform(rng, *self.config.scale_range) * np.exp(rng.normal(0, 0.07, 3)) / scale
        pose = Rotation.from_rotvec(rotation).as_matrix() * flips * zoom
        return pose[:, rng.permutation(3)] if any_orientation else pose

    def _sample_target(self, rng: Generator, host: CaseIndex, set_index: int, prompted: bool, pose: Array) -> Target:
        config, present, inverse = self.config, self.sequence_sets[set_index], np.linalg.inv(pose)
        has_fluid, has_contrast = present[0] or present[3], present[1]
        core_probability = (0.5 if has_fluid else 0.88) if has_contrast else 0.04
        region = "core" if rng.random() < core_probability or not host.known[0] else "whole"
        kind = TARGET_KINDS[choose_index(rng, config.slab_target_weights if host.is_slab else config.target_weights)]
        if kind == "own" and not host.lesions[region]:
            if host.lesions["whole"] and (has_fluid or rng.random() < 0.35):
                region = "whole"
            else:
                kind = TARGET_KINDS[choose_index(rng, config.lesion_free_target_weights)]
        donor_weights = self.host_weights[set_index] * self.can_donate[region]
        if kind == "donor" and not donor_weights.any():
            kind = "synthetic"
        donor = choose_index(rng, donor_weights) if kind == "donor" else 0

        # Without contrast or a prompt, a small bright spot is more often a plaque than a tumour.
        allow_small = prompted or has_contrast
        lesions = []
        for index in range(SYNTHETIC_LESION_COUNT):
            on_surface = rng.random() < 0.4
            lesion = sample_synthetic_lesion(rng, on_surface, 1.5 if allow_small else 8)
            probability = (0.4 if kind == "synthetic" else 0.03) * has_contrast if index else kind == "synthetic"
            centre = inverse @ rng.choice(host.surface_points if on_surface else host.tissue_points)
            lesions.append(lesion | {"centre": centre, "enabled": rng.random() < probability})
        site, donor_pose, donor_centre_mm = inverse @ rng.choice(host.tissue_points), np.eye(3), np.zeros(3)
        if kind == "own":
            points = choose_lesion(rng, host.lesions[region]) @ inverse.T
        elif kind == "donor":
            scale = sample_log_uniform(rng, 0.33 if allow_small else 0.6, 1.08)
            donor_pose = self._sample_pose(rng, self.cases[donor], any_orientation=True, scale=scale)
            donor_points = choose_lesion(rng, self.cases[donor].lesions[region])
            donor_centre_mm = donor_points.mean(0)
            site = site + (inverse @ host.centre_mm - site) * rng.uniform(0, 0.25)
            points = (donor_points - donor_centre_mm) @ np.linalg.inv(donor_pose).T + site
        elif kind == "synthetic":
            directions = rng.normal(size=(100, 3))
            directions *= rng.random((100, 1)) ** 0.3 / np.linalg.norm(directions, axis=1, keepdims=True)
            points = lesions[0]["centre"] + directions * (
                lesions[0]["radii"] + lesions[0]["oedema_mm"] * (region == "whole")
            )
        else:
            if host.has_skull and not prompted and rng.random() < 0.6:
                site = inverse @ rng.choice(host.extracranial_points)
            points = site + rng.uniform(-1, 1, (20, 3)) * rng.uniform(3, 30)
        return Target(kind, region, points, site, donor, donor_pose, donor_centre_mm, lesions)

    def _sample_window(
        self,
        rng: Generator,
        host: CaseIndex,
        pose: Array,
        target: Target,
        prompt: str | None,
        seed: Array,
        margin_mm: Array,
    ) -> tuple[Array, Array]:
        """Return the centre and the size of a window that one of the stages of inference could have chosen."""
        low, high, inverse = target.points.min(0), target.points.max(0), np.linalg.inv(pose)
        coarse_size_mm = np.full(3, rng.uniform(*self.config.coarse_spacing_mm) * self.config.patch_size)
        draw = rng.random()
        if prompt == "box" and draw < 0.6:
            return (low - margin_mm[0] + high + margin_mm[1]) / 2, window_size_mm(high - low + margin_mm.sum(0), 1.0)
        if prompt == "coarse click" or (prompt == "lasso" and draw < 0.3):
            return seed + rng.normal(0, 3, 3), coarse_size_mm
        if prompt is None and draw < 0.38:  # the search of the whole head
            offset_mm = rng.uniform(-1, 1, 3) * np.maximum(12, (230 - coarse_size_mm) / 2)
            if host.is_slab:
                offset_mm = inverse @ (pose @ offset_mm * (host.spacing_mm < host.spacing_mm.max()))
            return inverse @ host.centre_mm + offset_mm, coarse_size_mm
        if prompt is None and draw < (0.62 if host.has_skull else 0.52):  # the close view of a false candidate
            size_mm = np.full(3, sample_log_uniform(rng, 0.65, 2.0) * self.config.patch_size)
            anchors = host.extracranial_points, host.surface_points, host.tissue_points
            return inverse @ rng.choice(anchors[rng.integers(3)]) + rng.uniform(-0.3, 0.3, 3) * size_mm, size_mm
        is_truncated = rng.random() < 0.13
        padding_factor = rng.uniform(0.5, 0.95) if is_truncated else sample_log_uniform(rng, 0.95, 1.6)
        size_mm = window_size_mm((high - low) * np.exp(rng.normal(0, 0.08, 3)), padding_factor)
        return (low + high) / 2 + rng.normal(0, 0.15 if is_truncated else 0.045, 3) * size_mm, size_mm

    def _describe_source(self, name: str, index: int, matrix_mm: Array, centre_mm: Array, reflect: bool) -> Parameters:
        """`matrix_mm` maps a patch voxel offset to case millimetres."""
        is_coarse = abs(np.linalg.det(matrix_mm)) ** (1 / 3) > MIN_COARSE_LEVEL_SPACING_MM
        volume = self.levels[index][int(is_coarse)]
        return {
            f"{name}_offset": volume.offset,
            f"{name}_shape": volume.shape,
            f"{name}_affine": np.column_stack([matrix_mm, centre_mm - volume.origin_mm]) / volume.spacing_mm[:, None],
            f"{name}_spacing_mm": volume.spacing_mm,
            f"{name}_reflect": reflect * (np.arange(3) == (volume.shape * volume.spacing_mm).argmin()),
            f"{name}_core_unknown": not self.cases[index].known[1],
        }

    def _describe_prompt(
        self, rng: Generator, prompt: str | None, points: Array, seed: Array, box_margin: Array, step_mm: Array
    ) -> Parameters:
        """`points`, `seed` and `box_margin` are in voxels."""
        low, high, limit = points.min(0), points.max(0), 0.45 * self.config.patch_size
        lasso_axis, is_exact_lasso = np.eye(3)[0 if rng.random() < 0.6 else rng.integers(3)], rng.random() < 0.3
        return {
            "seed": np.clip(seed, -limit, limit),
            "use_seed": prompt in ("coarse click", "click") or (prompt is not None and rng.random() < 0.12),
            "scribble_length": rng.uniform(3, 18) * (rng.random() < self.config.scribble_probability),
            "focus": [low - 5 / step_mm - 3, high + 5 / step_mm + 3],
            "use_box": prompt == "box",
            "box_axes": Rotation.from_rotvec(rng.normal(0, 0.6, 3) * (rng.random() < 0.15)).as_matrix(),
            "box_margin": box_margin,
            "use_lasso": prompt == "lasso",
            "lasso_axis": lasso_axis,
            "lasso_position": (np.median(points, 0) + rng.normal(0, 0.07, 3) * (high - low)) @ lasso_axis,
            "lasso_sigma": 0.3 if is_exact_lasso else rng.uniform(0.8, 3.5),
            "lasso_threshold": 0.5 if is_exact_lasso else sample_log_uniform(rng, 0.03, 0.45),
            "lasso_rectangle": not is_exact_lasso and rng.random() < 0.35,
        }


def _sample_box_margins(rng: Generator, extent_mm: Array) -> Array:
    """Return the margins (2, 3) below and above a lesion; a negative margin cuts into it."""
    margin_mm = np.maximum(
        rng.uniform(*BOX_MARGINS_MM[choose_index(rng, BOX_MARGIN_WEIGHTS)], (2, 3)), -0.1 * extent_mm
    )
    margin_mm[:, rng.integers(3)] += rng.uniform(5, 30, 2) * (rng.random() < 0.08)
    return margin_mm


def _get_region_weights(host: CaseIndex, present: Array, prompted_region: str | None) -> Array:
    """Return each region's loss weight: low where the sequences cannot show it, and zero where it is not labelled."""
    has_fluid, has_contrast = present[0] or present[3], present[1]
    weights = np.array([1 if has_fluid else 0.35, 1.3 if has_contrast else 0.2, 0.7 if has_contrast else 0.05])
    if prompted_region is not None:
        weights[REGIONS.index(prompted_region)] = 2.0
    # With the whole tumour labelled, the other regions are known to be absent outside it, and `unknown` masks the rest.
    return weights * (host.known | host.known[0])
