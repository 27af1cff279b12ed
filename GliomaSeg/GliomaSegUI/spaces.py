"""Between Slicer's transforms and images and the core's grids. A space is a transform node, or None for the world."""

from typing import Any

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtkmodules.util import numpy_support

from GliomaSegLib.geometry import Array, Grid, bounds
from GliomaSegLib.mask import Mask

type Node = Any


def matrixOf(getter: Any) -> Array:
    """The 4×4 array that a method such as `GetIJKToRASMatrix` fills in."""
    matrix = vtk.vtkMatrix4x4()
    getter(matrix)
    return np.reshape(matrix.GetData(), (4, 4))


def vtkMatrix(array: Array) -> Any:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix


def between(source: Node, target: Node) -> Any:
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def movePoints(points: ArrayLike, source: Node, target: Node) -> Array:
    transform = between(source, target)
    return np.reshape([transform.TransformPoint(point) for point in np.reshape(points, (-1, 3)).tolist()], (-1, 3))


def volumeGrid(volume: Node) -> Grid:
    """In the volume's own space, before any parent transform."""
    return Grid(volume.GetImageData().GetDimensions()[::-1], matrixOf(volume.GetIJKToRASMatrix)[:, [2, 1, 0, 3]])


def getReferenceGrid(segmentationNode: Node) -> Grid | None:
    """Return the grid that a segmentation node is edited on, in its own space, if it has one."""
    converter, image = slicer.vtkSegmentationConverter, slicer.vtkOrientedImageData()
    text = segmentationNode.GetSegmentation().GetConversionParameter(converter.GetReferenceImageGeometryParameterName())
    return _getImageGrid(image) if text and converter.DeserializeImageGeometry(text, image, False) else None


def _getImageGrid(image: Any) -> Grid:
    first = np.eye(4)
    first[:3, 3] = image.GetExtent()[::2]
    return Grid(image.GetDimensions()[::-1], (matrixOf(image.GetImageToWorldMatrix) @ first)[:, [2, 1, 0, 3]])


def imageContents(image: Any) -> tuple[Array, Grid]:
    """An oriented image's voxels, not copied."""
    grid, scalars = _getImageGrid(image), image.GetPointData().GetScalars()
    if not (scalars and min(grid.shape) > 0):
        return np.zeros((0, 0, 0), np.uint8), Grid((0, 0, 0), grid.affine)
    return numpy_support.vtk_to_numpy(scalars).reshape(grid.shape), grid


def orientedImage(voxels: Array, grid: Grid, within: Grid | None = None) -> Any:
    """If the voxels are a crop of the grid `within`, the image has that geometry and the crop's extent."""
    image, whole = slicer.vtkOrientedImageData(), within or grid
    image.SetImageToWorldMatrix(vtkMatrix(whole.affine[:, [2, 1, 0, 3]]))
    if voxels.size:
        image.SetExtent(*bounds(whole.region(whole.to_index(grid.corners_ras()))).T[::-1].ravel().tolist())
        image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(voxels.ravel(), deep=True))
    return image


def moveVoxels(voxels: Array, grid: Grid, source: Node, target: Node, smooth: bool) -> tuple[Array, Grid]:
    """A linear transform only moves the grid; a warp resamples."""
    transform, linear = between(source, target), vtk.vtkTransform()
    if source is target or not voxels.size:
        return voxels, grid
    if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        return voxels, Grid(grid.shape, matrixOf(linear.GetMatrix) @ grid.affine)
    image = orientedImage(voxels, grid)
    slicer.vtkOrientedImageDataResample.TransformOrientedImage(image, transform, False, False, smooth)
    warped, grid = imageContents(image)
    return warped.copy(), grid


def moveMask(mask: Mask, source: Node, target: Node) -> Mask:
    if source is target or not mask:
        return mask
    margin = np.eye(4)
    margin[:3, 3] = -2
    padded = np.pad(mask.voxels, 2).view(np.uint8)
    return Mask(
        *moveVoxels(padded, Grid(padded.shape, mask.grid.affine @ margin), source, target, smooth=False)
    ).trimmed()
