"""`python -m GliomaSegLib` is the `gliomaseg` command, also under Slicer's PythonSlicer."""

import sys

from GliomaSegLib.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
