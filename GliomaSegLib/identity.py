"""Identifies the scan that a segment was made on, without any patient attribute.

Besides digests, an identity holds a signature: on a 10 mm lattice in patient space, the orientation of the local
intensity gradient, without its sign or size. Aligned sequences of one head share their edges and so their signatures;
two heads do not. The signature holds no intensity, and an outline of the head no finer than the lattice.
"""

import base64
import hashlib
import math
import zlib
from dataclasses import dataclass
from enum import Enum, auto
from itertools import permutations, product

import numpy as np

from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.mask import Mask

DIGEST_SAMPLES_PER_AXIS = 12
LATTICE_MM = 10
LATTICE_OFFSET_MM = 0.37  # avoids the ties between two voxels that round coordinates would cause
GRADIENT_RADIUS_MM = 3
MAX_LATTICE_SIDE = 40
FOREGROUND_LEVEL = 0.15
# A lattice point's code is 0 in the background, else FOREGROUND_BIT and FEATURE_COUNT orientation bits.
FEATURE_COUNT = 6
FOREGROUND_BIT = 1 << FEATURE_COUNT
MIN_SHARED_POINTS = 60
INTERIOR_FRACTION = 0.5
SAME_SCAN_SIMILARITY = 0.6
ALIGNED_SIMILARITY = 0.07
ALIGNED_STANDARD_ERRORS = 5.0
# A lesion differs if this many, and this fraction, of the points on its surface changed, but few of the others did.
MIN_CHANGED_POINTS = 4
MIN_CHANGED_SURFACE_FRACTION = 0.4
MAX_CHANGED_FRACTION = 0.1


class Relation(Enum):
    """How two scans are related. ALIGNED scans differ, but show the same anatomy in the same position."""

    SAME = auto()
    ALIGNED = auto()
    DIFFERENT = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class ScanIdentity:
    """One-way digests of a scan's content and of its DICOM UIDs, and its signature. An empty field is unknown."""

    content: str = ""
    series: str = ""
    frame_of_reference: str = ""
    signature: str = ""

    def get_relation(self, other: "ScanIdentity") -> Relation:
        """Return how the two scans are related. Series with one DICOM frame of reference count as the same scan."""
        contents, series, frames = (
            getattr(self, name) == getattr(other, name) if getattr(self, name) and getattr(other, name) else None
            for name in ("content", "series", "frame_of_reference")
        )
        if frames is False:
            # The digest includes the PatientID, so even equal voxels do not outweigh it.
            return Relation.ALIGNED if series and contents is not False else Relation.DIFFERENT
        if contents or series or frames:
            return Relation.SAME
        relation = _compare_signatures(self.signature, other.signature)
        return Relation.DIFFERENT if relation is Relation.UNKNOWN and False in (contents, series) else relation

    def matches(self, other: "ScanIdentity") -> bool | None:
        """Return whether a mask of one scan may be used with the other, or None if they share no known field."""
        relation = self.get_relation(other)
        return None if relation is Relation.UNKNOWN else relation is not Relation.DIFFERENT

    def differs_at(self, mask: Mask, other: "ScanIdentity") -> bool:
        """Return whether the scans are alike except on the surface of `mask`, as two phantoms with other lesions are."""
        has_same_frame = bool(self.frame_of_reference) and self.frame_of_reference == other.frame_of_reference
        if has_same_frame or self.content == other.content:
            return False
        try:
            first, left, right = _intersect_lattices(*map(_decode_signature, (self.signature, other.signature)))
        except (ValueError, zlib.error):
            return False
        is_shared = (left > FOREGROUND_BIT) & (right > FOREGROUND_BIT)  # A saturated point has no orientation bit.
        is_changed = np.bitwise_count(left ^ right)[is_shared] > 1
        points = (np.argwhere(is_shared) + first) * LATTICE_MM + LATTICE_OFFSET_MM
        indices = mask.grid.nearest(points[:, None] + GRADIENT_RADIUS_MM * np.vstack([np.eye(3), -np.eye(3)]))
        is_inside = ((indices >= 0) & (indices < mask.grid.shape)).all(-1)
        is_inside[is_inside.copy()] = mask.voxels[tuple(indices[is_inside].T)]
        is_surface = is_inside.any(1) & ~is_inside.all(1)
        return bool(
            is_changed[is_surface].sum() >= max(MIN_CHANGED_POINTS, MIN_CHANGED_SURFACE_FRACTION * is_surface.sum())
            and is_changed.mean() <= MAX_CHANGED_FRACTION
        )


def hash_uid(uid: str) -> str:
    """Return the digest of a DICOM UID, or an empty string for an empty `uid`."""
    return hashlib.sha256(uid.encode()).hexdigest()[:16] if uid else ""


def compute_identity(voxels: Array, grid: Grid, uids: ScanIdentity = ScanIdentity()) -> ScanIdentity:
    """Return the identity of a scan whose DICOM UID digests are `uids`."""
    return ScanIdentity(
        _compute_content_digest(voxels, grid), uids.series, uids.frame_of_reference, _compute_signature(voxels, grid)
    )


def _compute_content_digest(voxels: Array, grid: Grid) -> str:
    """Return a digest that rigid motion, the axis order and a monotonic intensity scale keep, but mirroring changes."""
    halves = [np.arange(1, DIGEST_SAMPLES_PER_AXIS, 2) * size // (2 * DIGEST_SAMPLES_PER_AXIS) for size in voxels.shape]
    indices = [np.concatenate([half, size - 1 - half[::-1]]) for half, size in zip(halves, voxels.shape, strict=True)]
    samples = voxels[np.ix_(*indices)]
    ranks = np.unique(samples, return_inverse=True)[1].reshape(samples.shape).astype("<u2")
    handedness = np.sign(np.linalg.det(grid.affine))
    canonical = min(
        ranks.transpose(order)[::k, ::j, ::i].tobytes()
        for order, (k, j, i) in product(permutations(range(3)), product((1, -1), repeat=3))
        if k * j * i * handedness * (1 if (order[1] - order[0]) % 3 == 1 else -1) > 0
    )
    return hashlib.sha256(canonical).hexdigest()[:16]


def _compute_signature(voxels: Array, grid: Grid) -> str:
    """Return the lattice's first index and shape as six int32, then one code for each point, deflated in base 64."""
    corners = (grid.corners_ras() - LATTICE_OFFSET_MM) / LATTICE_MM
    centre = np.round(corners.mean(0))
    first = np.maximum(np.ceil(corners.min(0)), centre - MAX_LATTICE_SIDE // 2)
    shape = (np.minimum(np.floor(corners.max(0)) + 1, centre + MAX_LATTICE_SIDE // 2) - first).astype(int)
    if shape.min() < 1 or np.abs(first).max() > 1e6:
        return ""
    to_index = np.linalg.inv(grid.affine[:3, :3])
    origin = to_index @ (first * LATTICE_MM + LATTICE_OFFSET_MM - grid.affine[:3, 3]) + 0.5
    points = to_index @ (np.indices(shape).reshape(3, -1) * float(LATTICE_MM)) + origin[:, None]
    last = np.array(grid.shape)[:, None] - 1
    inside = np.flatnonzero(((points >= 0) & (points < last + 1)).all(0))
    if not inside.size:
        return ""
    centres = voxels[tuple(points[:, inside].astype(int))].astype(float)
    low, high = np.quantile(centres, [0.02, 0.98])
    padding = np.median(voxels[np.ix_(*([0, -1],) * 3)])
    selected = inside[(centres > low + FOREGROUND_LEVEL * (high - low)) & (centres != padding)]
    offsets = GRADIENT_RADIUS_MM * np.hstack([to_index, -to_index])
    # Two samples in one thick slice would give a zero gradient on whole lattice planes, alike in every patient.
    offsets /= np.minimum(1, 2 * np.abs(offsets).max(0))
    neighbours = (points[:, None, selected] + offsets[:, :, None]).astype(int).clip(0, last[:, :, None])
    values = voxels[tuple(neighbours)].astype(float)
    gradients = values[:3] - values[3:]
    rolled = np.roll(gradients, 1, 0)
    # The factor keeps rounding from deciding between the equal differences of an integer scan once it is rescaled.
    bits = np.concatenate([gradients * rolled > 0, np.abs(gradients) > 1.001 * np.abs(rolled)])
    codes = np.zeros(shape.prod(), np.uint8)
    codes[selected] = (np.packbits(bits, 0, "little")[0] | FOREGROUND_BIT) * (values != padding).all(0)
    encoded = np.concatenate([first, shape]).astype("<i4").tobytes() + codes.tobytes()
    return base64.b64encode(zlib.compress(encoded, 1)).decode()


def _decode_signature(signature: str) -> tuple[Array, Array]:
    """Return the lattice's first index and its codes. Raise ValueError or zlib.error if `signature` is malformed."""
    encoded = zlib.decompressobj().decompress(base64.b64decode(signature), 24 + MAX_LATTICE_SIDE**3)
    first, shape = np.frombuffer(encoded, "<i4", 6).reshape(2, 3).astype(int)
    return first, np.frombuffer(encoded, np.uint8, offset=24).reshape(shape)


def _intersect_lattices(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    """Return the first index that two decoded signatures share, and the codes of each on the shared points."""
    start = np.maximum(left[0], right[0])
    size = (np.minimum(left[0] + left[1].shape, right[0] + right[1].shape) - start).clip(0)
    left_codes, right_codes = (
        codes[tuple(map(slice, start - first, start - first + size))] for first, codes in (left, right)
    )
    return start, left_codes, right_codes


def _select_interior(codes: Array) -> Array:
    """Return `codes` without the outermost foreground points, where two heads of one size agree because of their skulls."""
    points = np.argwhere(codes)
    if len(points) < 4 * MIN_SHARED_POINTS:
        return codes
    radii = np.square((points - points.mean(0)) / points.std(0).clip(2)).sum(1)
    interior = codes.copy()
    interior[tuple(points[radii > np.quantile(radii, INTERIOR_FRACTION)].T)] = 0
    return interior


def _compare_signatures(left: str, right: str) -> Relation:
    try:
        similarity, point_count = measure_similarity(left, right)
    except (ValueError, zlib.error):
        return Relation.UNKNOWN
    threshold = max(ALIGNED_SIMILARITY, ALIGNED_STANDARD_ERRORS / math.sqrt(FEATURE_COUNT * max(point_count, 1)))
    if similarity >= max(SAME_SCAN_SIMILARITY, threshold):
        return Relation.SAME
    if point_count < MIN_SHARED_POINTS:
        return Relation.UNKNOWN
    return Relation.ALIGNED if similarity >= threshold else Relation.DIFFERENT


def measure_similarity(left: str, right: str) -> tuple[float, int]:
    """Return the similarity of two signatures, from about 0 to 1, and the number of foreground points they share.

    Any two heads agree a little, because both are round. That part also shows between neighbouring lattice points,
    so the agreement at a shift of one point is subtracted.
    """
    (left_first, left_codes), (right_first, right_codes) = _decode_signature(left), _decode_signature(right)
    left_codes, right_codes = _select_interior(left_codes), _select_interior(right_codes)

    def count_agreement(shift: Array) -> tuple[int, int]:
        _, a, b = _intersect_lattices((left_first, left_codes), (right_first + shift, right_codes))
        differences = (a ^ b)[(a != 0) & (b != 0)]
        return FEATURE_COUNT * differences.size - 2 * int(np.bitwise_count(differences).sum()), differences.size

    agreement, point_count = count_agreement(np.zeros(3, int))
    shifted_agreement, shifted_count = np.sum(
        [count_agreement(sign * axis) for axis in np.eye(3, dtype=int) for sign in (1, -1)], 0
    )
    baseline = shifted_agreement / max(FEATURE_COUNT * shifted_count, 1)
    return float((agreement / max(FEATURE_COUNT * point_count, 1) - baseline) / max(1 - baseline, 0.1)), point_count
