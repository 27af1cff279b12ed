"""What desktop Slicer adds to slicer-core: the application, PythonQt, CTK and the module base classes."""
