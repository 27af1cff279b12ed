"""Loads and saves nodes and scenes with Slicer's own storage code."""

from pathlib import Path
from zipfile import ZipFile

import slicer


def save_node(node, path):
    storage_node = node.CreateDefaultStorageNode()
    storage_node.SetFileName(str(Path(path).absolute()))
    assert storage_node.WriteData(node)
    storage_node.UnRegister(None)
    return Path(path)


def load_volume(path, name="scan"):
    volume = slicer.modules.volumes.logic().AddArchetypeVolume(str(Path(path).absolute()), name)
    assert volume, f"Slicer cannot load {path}"
    return volume


def load_segmentation(path):
    return slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(Path(path).absolute()))


def load_markups(path):
    return slicer.mrmlScene.GetNodeByID(slicer.modules.markups.logic().LoadMarkups(str(Path(path).absolute())))


def load_scene(path, output_directory):
    """Replace the scene with the bundle in `path`, which is extracted to `output_directory`."""
    scene = slicer.mrmlScene
    scene.Clear(0)
    with ZipFile(path) as bundle:
        bundle.extractall(output_directory)
    (scene_path,) = Path(output_directory).absolute().rglob("*.mrml")
    scene.SetURL(str(scene_path))
    scene.SetRootDirectory(str(scene_path.parent))
    assert scene.Import()
