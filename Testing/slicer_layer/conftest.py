import pytest
from double import application

application.boot()

import slicer  # noqa: E402
import vtk  # noqa: E402
from double.view import SliceView  # noqa: E402
from samples import head  # noqa: E402

from GliomaSegUI.logic import GliomaSegLogic  # noqa: E402
from GliomaSegUI.volumes import addVolume  # noqa: E402


@pytest.fixture(autouse=True)
def scene():
    yield slicer.mrmlScene
    slicer.mrmlScene.Clear(0)


@pytest.fixture
def logic():
    return GliomaSegLogic()


@pytest.fixture
def volume():
    return addVolume(head().scan, "flair")


@pytest.fixture(scope="session")
def view():
    return SliceView()


@pytest.fixture
def user(scene):
    person = application.User()
    yield person
    person.wait()
    person.widget.cleanup()
    person.window.hide()
    WINDOWS.append(person)


WINDOWS = []  # the node boxes keep observing the scene, so their widgets must outlive the test


@pytest.fixture
def moved(scene):
    """Makes a transform node: a 20 mm shift and a 30° turn, perhaps with a scaling."""

    def make(scale=1.0):
        transform = vtk.vtkTransform()
        transform.Translate(20, 0, 0)
        transform.RotateZ(30)
        transform.Scale(scale, scale, scale)
        node = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
        node.SetMatrixTransformToParent(transform.GetMatrix())
        return node

    return make
