"""The networks, each written once against the layers that both back ends supply."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol


class Layers[T](Protocol):
    """Layers are numbered in the order of the calls; that number names their weights."""

    def conv(self, x: T, width: int, kernel: int, stride: int = 1, *, norm: bool = True, relu: bool = True) -> T: ...
    def transposed(self, x: T, width: int) -> T: ...
    def enlarge(self, x: T) -> T: ...
    def pool(self, x: T) -> T: ...
    def dropout(self, x: T, rate: float) -> T: ...
    def add(self, a: T, b: T) -> T: ...
    def join(self, a: T, b: T) -> T: ...


def zoom_unet[T](layers: Layers[T], x: T) -> T:
    """A residual 3D U-Net on cells of 2×2×2 voxels: eight channels in for each sequence, eight logits out."""
    widths = (32, 64, 96, 128)
    x = layers.conv(layers.conv(x, widths[0], 3), widths[0], 1)
    skips = []
    for narrow, wide in pairwise(widths):
        skips.append((x, narrow))
        x = layers.conv(x, wide, 2, stride=2)
        x = layers.add(x, layers.conv(layers.conv(x, wide, 3), wide, 3))
    for skip, width in reversed(skips):
        x = layers.add(layers.enlarge(layers.conv(x, width, 1)), skip)
        x = layers.add(x, layers.conv(x, width, 3))
    return layers.conv(x, 8, 1, norm=False, relu=False)


def build_multisequence_unet[T](layers: Layers[T], x: T) -> T:
    """A residual 3D U-Net on cells of 2×2×2 voxels, with eight logits for each of three regions: 6 million parameters."""
    widths = (32, 64, 128, 192)
    x = layers.conv(x, widths[0], 1, relu=False)
    x = layers.add(x, layers.conv(x, widths[0], 3))
    skips = []
    for narrow, wide in pairwise(widths):
        skips.append((x, narrow))
        x = layers.conv(x, wide, 2, stride=2)
        for _ in range(2 if wide == widths[-1] else 1):
            x = layers.add(x, layers.conv(layers.conv(x, wide, 3), wide, 3))
    for skip, width in reversed(skips):
        x = layers.add(layers.enlarge(layers.conv(x, width, 1)), skip)
        x = layers.add(x, layers.conv(x, width, 3))
    return layers.conv(x, 24, 1, norm=False, relu=False)


def paper_unet[T](layers: Layers[T], x: T) -> T:
    """The 2D U-Net of doi:10.21037/qims-20-783: 1,941,105 parameters for three channels."""

    def block(x: T, width: int, rate: float) -> T:
        return layers.conv(layers.dropout(layers.conv(x, width, 3, norm=False), rate), width, 3, norm=False)

    skips = []
    for width, rate in (16, 0.1), (32, 0.1), (64, 0.2), (128, 0.2):
        x = block(x, width, rate)
        skips.append((x, width, rate))
        x = layers.pool(x)
    x = block(x, 256, 0.3)
    for skip, width, rate in reversed(skips):
        x = block(layers.join(layers.transposed(x, width), skip), width, rate)
    return layers.conv(x, 1, 1, norm=False, relu=False)


@dataclass(frozen=True)
class Architecture:
    build: Callable
    dimensions: int


ARCHITECTURES = {
    "zoom": Architecture(zoom_unet, 3),
    "paper": Architecture(paper_unet, 2),
    "multisequence": Architecture(build_multisequence_unet, 3),
}
