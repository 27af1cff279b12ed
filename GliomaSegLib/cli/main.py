"""The `gliomaseg` command. Nothing heavy is imported until a command runs."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from GliomaSegLib.cli.arguments import parser
from GliomaSegLib.errors import explain
from GliomaSegLib.io.nibabel_import import enable_fast_import
from GliomaSegLib.notices import report_warnings


def main(arguments: Sequence[str] | None = None) -> int:
    enable_fast_import()
    options = parser().parse_args(arguments)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small; threads would only contend
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    module, function = options.run.split(":")
    try:
        with report_warnings(lambda message: print(f"Check: {message}", file=sys.stderr)):
            return getattr(import_module(f"GliomaSegLib.cli.{module}"), function)(options) or 0
    except KeyboardInterrupt:
        print("gliomaseg: Stopped; finished files are kept.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if options.debug:
            raise
        print(f"gliomaseg: {explain(error)}", file=sys.stderr)
        return 1
