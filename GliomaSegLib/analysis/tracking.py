"""Matches lesions between visits. Lesions that merge or split are one track."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from GliomaSegLib.analysis.measure import Lesion
from GliomaSegLib.analysis.registration import moved
from GliomaSegLib.analysis.rims import is_adjacent
from GliomaSegLib.geometry import Array
from GliomaSegLib.mask import Mask
from GliomaSegLib.morphology import filled

MATCH_MM = 3.0

type Track = list[list[Lesion]]  # the lesion's parts at each visit, largest first


class LesionGraph:
    """Links the lesions of different visits that overlap, holes included, or else that are close to each other."""

    def __init__(
        self,
        lesions: Sequence[Sequence[Lesion]],
        matrices: Sequence[Array],
        cores: Sequence[Mask | None],
        cavities: Sequence[Mask | None],
    ) -> None:
        """Take each visit's `lesions`, its matrix into a common space, its core if that is split, and its cavity."""
        self._lesions = [lesion for visit_lesions in lesions for lesion in visit_lesions]
        self._visits = np.repeat(np.arange(len(lesions)), [len(visit_lesions) for visit_lesions in lesions])
        masks = [
            moved(_fill_holes(lesion), matrices[visit])
            for lesion, visit in zip(self._lesions, self._visits.tolist(), strict=True)
        ]
        corners = np.reshape([mask.grid.corners_ras() for mask in masks], (-1, 8, 3))
        low, high, centres = corners.min(1), corners.max(1), corners.mean(1)
        overlapping, close = [], []
        for first, mask in enumerate(masks):
            is_near = (low <= high[first] + MATCH_MM).all(1) & (high >= low[first] - MATCH_MM).all(1)
            for second in np.flatnonzero(is_near & (self._visits > self._visits[first])):
                if (masks[second].on(mask.grid) & mask.voxels).any():
                    overlapping.append((first, second))
                elif np.linalg.norm(centres[first] - centres[second]) <= MATCH_MM + 1e-3:
                    close.append((first, second))
        # Two lesions that each overlap another one in the other's visit are neighbours, not the same lesion.
        matched = {(int(a), self._visits[b]) for pair in overlapping for a, b in (pair, pair[::-1])}
        close = [(a, b) for a, b in close if not {(a, self._visits[b]), (b, self._visits[a])} <= matched]
        displaced = self._link_displaced(masks, matrices, cavities, matched)
        self._links = np.array(overlapping + close + displaced + self._link_fragments(cores), int).reshape(-1, 2)

    def _link_displaced(
        self,
        masks: Sequence[Mask],
        matrices: Sequence[Array],
        cavities: Sequence[Mask | None],
        matched: Collection[tuple[int, int]],
    ) -> list[tuple[int, int]]:
        """Link a measurable lesion to those of another visit centred in its bounding ellipsoid, if neither is `matched`.

        For two nodules on a cavity, the ellipsoid is enlarged by the displacement of the cavity's wall.
        """
        bounds = np.reshape([_get_bounds(mask) for mask in masks], (-1, 2, 3))
        cavity_bounds = {}
        for index, visit in enumerate(self._visits.tolist()):
            if (cavity := cavities[visit]) and is_adjacent(self._lesions[index].mask, cavity):
                cavity_bounds[index] = _get_bounds(moved(cavity.trimmed(), matrices[visit]))
        links = []
        for first in (index for index, lesion in enumerate(self._lesions) if lesion.measurable):
            for second in np.flatnonzero(self._visits != self._visits[first]).tolist():
                if (first, self._visits[second]) in matched or (second, self._visits[first]) in matched:
                    continue
                radii_mm = np.ptp(bounds[first], axis=0) / 2
                if first in cavity_bounds and second in cavity_bounds:
                    radii_mm += np.abs(cavity_bounds[first] - cavity_bounds[second]).max(0)
                if np.linalg.norm((bounds[first] - bounds[second]).mean(0) / radii_mm) <= 1:
                    links.append((first, second))
        return links

    def _link_fragments(self, cores: Sequence[Mask | None]) -> list[tuple[int, int]]:
        """Link each enhancing fragment that is not measurable to the largest enhancing part of the same core."""
        links = []
        for visit, core in enumerate(cores):
            points = {
                index: (mask := self._lesions[index].mask).grid.to_ras(
                    np.unravel_index(mask.voxels.argmax(), mask.grid.shape)
                )
                for index in np.flatnonzero(self._visits == visit).tolist()
            }
            for component in core.lesions() if core and len(points) > 1 else []:
                members = [index for index, point in points.items() if component.holds(point)]
                links += [(members[0], index) for index in members[1:] if not self._lesions[index].measurable]
        return links

    def build_tracks(self, visit_indices: Sequence[int]) -> list[Track]:
        """Return the tracks over the visits in `visit_indices`, ignoring links through any other visit."""
        is_included = np.isin(self._visits, visit_indices)
        first, second = self._links[is_included[self._links].all(1)].T
        adjacency = coo_array((np.ones(len(first)), (first, second)), shape=(len(self._lesions),) * 2)
        labels = connected_components(adjacency, directed=False)[1]
        tracks: dict[int, Track] = {}
        for index in np.flatnonzero(is_included):
            track = tracks.setdefault(labels[index], [[] for _ in visit_indices])
            track[visit_indices.index(self._visits[index])].append(self._lesions[index])
        return list(tracks.values())


def _fill_holes(lesion: Lesion) -> Mask:
    """Return the lesion with its necrotic centre, inside which a shrinking ring lies at the next visit."""
    return Mask(filled(lesion.mask.voxels), lesion.mask.grid) if lesion.measurable else lesion.mask


def _get_bounds(mask: Mask) -> Array:
    """Return the minimum and maximum RAS coordinates of the mask's grid, as rows."""
    corners = mask.grid.corners_ras()
    return np.array([corners.min(0), corners.max(0)])
