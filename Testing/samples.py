"""Scans and files with known answers."""

import csv
import re
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from GliomaSegLib import Box, Grid, Mask, Prompts, Result, Scan, Segment, write_result
from GliomaSegLib.io.images import to_image
from GliomaSegLib.phantom import phantom
from GliomaSegLib.simulate import largest_slice

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
BALL_RAS, BALL_RADIUS = np.array([9.0, -6.0, 4.0]), 10.0
BALL_ML = 4 / 3 * np.pi * BALL_RADIUS**3 / 1000
head = cache(phantom)


def grid_of(shape=(32, 64, 64), spacing=(2, 1, 1), degrees=(0, 0, 0), centre=(0, 0, 0)):
    """Axes run superior, anterior and right, before the turn."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ np.eye(3)[::-1] * spacing
    affine[:3, 3] = centre - affine[:3, :3] @ (np.array(shape) - 1) / 2
    return Grid(shape, affine)


def ellipsoid(grid, centre=BALL_RAS, radii=BALL_RADIUS):
    offsets = (grid.to_ras(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre) / radii
    return Mask(np.square(offsets).sum(-1) <= 1, grid)


def ball_scan(grid=None, sequence="flair", balls=((BALL_RAS, BALL_RADIUS),)):
    grid = grid or grid_of()
    inside = np.any([ellipsoid(grid, centre, radius).voxels for centre, radius in balls], 0)
    voxels = 100 + 100 * inside + np.random.default_rng(0).normal(0, 4, grid.shape)
    return Scan(voxels.astype(np.int16), grid, sequence)


def ball_prompts(grid=None):
    return Prompts(
        [BALL_RAS], boxes=[Box(BALL_RAS, [30, 30, 30])], labelled=largest_slice(ellipsoid(grid or grid_of()))
    )


def only(prompts, *kinds):
    return Prompts(**{kind: getattr(prompts, kind) for kind in kinds})


def save_scan(scan, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(to_image(scan.voxels, scan.grid), str(path))
    return Path(path)


def save_masks(path, grid=None, **masks):
    segments = tuple(Segment(name, mask) for name, mask in masks.items())
    write_result(Result(segments, grid or segments[0].mask.grid), path, overwrite=True)
    return Path(path)


def save_rows(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def load_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def item(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def save_dicom(scan, folder, slices=None, enhanced=False, syntax=None, in_order=False, **attributes):
    """A series whose file names and instance numbers are out of order."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    grid, flip = scan.grid, np.array([-1, -1, 1])
    slices = np.random.default_rng(0).permutation(list(range(grid.shape[0]) if slices is None else slices))
    slices = np.sort(slices) if in_order else slices
    common = {
        "PatientName": "Secret^Name", "PatientID": "SECRET-ID", "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid(), "Modality": "MR", "SeriesNumber": 3,
        "SeriesDescription": "flair", "ImageType": ["ORIGINAL", "PRIMARY"],
    }  # fmt: skip
    orientation = {"ImageOrientationPatient": (grid.axes[:0:-1] * flip).ravel().round(8).tolist()}
    measures = {"PixelSpacing": grid.spacing_mm[1:].round(6).tolist(), "SliceThickness": round(grid.spacing_mm[0], 6)}
    places = [{"ImagePositionPatient": (grid.to_ras([k, 0, 0]) * flip).round(5).tolist()} for k in slices]
    if enhanced:
        groups = {
            "SharedFunctionalGroupsSequence": [
                item(PlaneOrientationSequence=[item(**orientation)], PixelMeasuresSequence=[item(**measures)])
            ],
            "PerFrameFunctionalGroupsSequence": [item(PlanePositionSequence=[item(**place)]) for place in places],
        }
        files = [(scan.voxels[slices], groups)]
    else:
        files = [(scan.voxels[k], orientation | measures | place) for k, place in zip(slices, places, strict=True)]
    for n, (pixels, own) in enumerate(files):
        kind = EnhancedMRImageStorage if enhanced else MRImageStorage
        dataset = item(**common | own | attributes, SOPClassUID=kind, InstanceNumber=n + 1)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16)
        if syntax:
            dataset.compress(syntax)
        dataset.save_as(folder / f"IM{dataset.SeriesNumber}_{n:03}", enforce_file_format=True)
    return folder


def examples(page, fence):
    """A manual page's blocks whose opening fence is exactly that. Those that cannot run here have another."""
    return re.findall(rf"^```{fence}\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)
