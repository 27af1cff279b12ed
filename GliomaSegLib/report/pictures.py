"""Slices with outlines, as radiologists view them: the patient's right is on the left."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.mask import Mask
from GliomaSegLib.morphology import blur
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.window import Window

SIDES = ("RL", "RL", "AP")


def three_planes(scan: Scan, segments: Sequence[Segment], pixels: int = 340) -> Image.Image:
    """The axial, coronal and sagittal slice on which the segments are largest."""
    mask = Mask.union([each.mask for each in segments], scan.head.grid)
    return side_by_side([_draw(_slice_through(scan.head, mask, axis, pixels), axis, segments) for axis in range(3)])


def axial(scan: Scan, segments: Sequence[Segment], caption: str = "", pixels: int = 300) -> Image.Image:
    """The axial slice on which the first segment is largest."""
    mask = Mask.union([each.mask for each in segments[:1]], scan.head.grid)
    picture = _draw(_slice_through(scan.head, mask, 0, pixels), 0, segments)
    ImageDraw.Draw(picture).text((6, 4), caption, "white", font_size=15)
    return picture


def thumbnail(scan: Scan, result: Result) -> tuple[Image.Image, float | None]:
    """A small axial picture, and on it how many times brighter the mask is than its surroundings."""
    mask = Mask.union([result.mask], scan.head.grid)
    window = _slice_through(scan.head, mask, 0, 240)
    image, inside = window.image(), window.shares(mask) > 0.5
    around = (blur(inside, (0, 4, 4), window.step_mm) > 0.03) & ~inside & (image > 0.45)
    contrast = round(float(np.quantile(image[inside], 0.75) / np.median(image[around])), 2) if around.any() else None
    return _draw(window, 0, result.segments), contrast


def side_by_side(pictures: Sequence[Image.Image], across: int = 3) -> Image.Image:
    width, height = pictures[0].size
    sheet = Image.new("RGB", (width * min(across, len(pictures)), height * -(-len(pictures) // across)))
    for n, picture in enumerate(pictures):
        sheet.paste(picture, (n % across * width, n // across * height))
    return sheet


def png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _slice_through(head: Head, mask: Mask, axis: int, pixels: int) -> Window:
    """`mask` lies on a crop of the head's grid."""
    centre = head.span.mean(0)
    size_mm = np.full(3, 1.04 * ((np.ptp(head.span, axis=0) + 2) * head.grid.spacing_mm).max())
    shape = np.full(3, pixels)
    if mask:
        areas = np.moveaxis(mask.voxels, axis, 0).sum((1, 2))
        centre[axis] = head.grid.nearest(mask.grid.affine[:3, 3])[axis] + areas.argmax()
    centre[axis], size_mm[axis], shape[axis] = round(centre[axis]), head.grid.spacing_mm[axis], 1
    window = Window.fixed(head, centre, size_mm, shape)
    if axis == 0:
        return window
    top = window.start + window.step * [pixels - 1, 0, 0]
    return replace(window, start=top, step=window.step * [-1, 1, 1])


def _draw(window: Window, axis: int, segments: Sequence[Segment]) -> Image.Image:
    values = window.image().squeeze(axis)
    white = max(1.7, float(np.quantile(values[::3, ::3], 0.998)))
    rgb = np.repeat((values * (255 / white)).clip(0, 255).astype(np.uint8)[..., None], 3, -1)
    for each in segments:
        rgb[_edge(window.shares(each.mask).squeeze(axis) >= 0.5)] = np.multiply(each.colour, 255)
    picture = Image.fromarray(rgb)
    for letter, x in zip(SIDES[axis], (3, picture.width - 10), strict=True):
        ImageDraw.Draw(picture).text((x, picture.height / 2), letter, "white")
    return picture


def _edge(inside: Array) -> Array:
    padded = np.pad(inside, 1)
    return inside & ~(padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2])
