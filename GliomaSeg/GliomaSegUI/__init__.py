"""The Slicer layer: MRML nodes in, the core, MRML nodes out; and the panel."""
