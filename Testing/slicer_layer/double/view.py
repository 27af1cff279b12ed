"""A real, off-screen slice view that takes mouse events."""

import numpy as np
import slicer
import vtk

PIXELS = 400


class SliceView:
    def __init__(self, name="Red", orientation="Axial"):
        app, scene = slicer.app.applicationLogic(), slicer.mrmlScene
        self.window, renderer = vtk.vtkRenderWindow(off_screen_rendering=True, size=(PIXELS, PIXELS)), vtk.vtkRenderer()
        self.window.AddRenderer(renderer)
        self.mouse = vtk.vtkGenericRenderWindowInteractor(
            render_window=self.window, interactor_style=vtk.vtkInteractorStyleUser()
        )
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(app)
        self.logic.SetMRMLScene(scene)
        self.node, self.orientation = self.logic.AddSliceNode(name), orientation
        self.logic.ResizeSliceNode(PIXELS, PIXELS)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(app)
        factory.RegisterDisplayableManager("vtkMRMLMarkupsDisplayableManager")
        self.managers = factory.InstantiateDisplayableManagers(renderer)
        self.managers.SetMRMLDisplayableNode(self.node)
        self.style = slicer.vtkMRMLSliceViewInteractorStyle()
        self.style.SetSliceLogic(self.logic)
        self.style.SetDisplayableManagers(self.managers)
        self.style.SetInteractor(self.mouse)

    def className(self):
        return "qMRMLSliceWidget"

    def scrollTo(self, ras):
        self.node.SetOrientation(self.orientation)
        self.logic.ResizeSliceNode(PIXELS, PIXELS)
        self.node.SetFieldOfView(200, 200, 1)
        self.node.JumpSliceByOffsetting(*ras)
        self.window.Render()

    def pointAt(self, ras):
        self.scrollTo(ras)
        x, y, *_ = np.linalg.solve(np.reshape(self.node.GetXYToRAS().GetData(), (4, 4)), [*ras, 1])
        self.mouse.SetEventPosition(round(x), round(y))
        self.mouse.InvokeEvent("MouseMoveEvent")

    def click(self, ras):
        self.pointAt(ras)
        for event in "LeftButtonPressEvent", "LeftButtonReleaseEvent":
            self.mouse.InvokeEvent(event)
