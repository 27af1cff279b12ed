"""Radiomics on the IBSI digital phantom, against the published values: python -m benchmarks.ibsi IMAGE MASK"""

import sys

from benchmarks.markdown import print_table
from GliomaSegLib import radiomics, read_result, read_scan

# By IBSI identifier; textures are 3D, with the directions merged. Zwanenburg et al. 2020, doi:10.1148/radiol.2020191145.
PUBLISHED = {
    "RNU0": 556, "YEKZ": 592, "C0JK": 388, "QCFX": 0.843, "L0JK": 13.1, "Q4LE": 2.15, "ECT3": 3.05, "KE2A": 1.08,
    "IPH6": -0.355, "TLU2": 1.27, "GYBY": 0.509, "TU9B": 2.57, "ACUI": 5.12, "22OV": 0.729, "P001": 0.255, "QCDE": 0.0296,
}  # fmt: skip

if __name__ == "__main__":
    # Six bins leave the phantom's grey levels, 1 to 6, as they are.
    features = radiomics(read_scan(sys.argv[1]), read_result(sys.argv[2]).segments, bins=6)
    found = [(each, PUBLISHED[each.feature[-4:]]) for each in features if each.feature[-4:] in PUBLISHED]
    print_table(
        "The IBSI phantom",
        ["Feature", "Published", "Ours"],
        ([each.feature, f"{value:g}", f"{each.value:.3g}"] for each, value in found),
    )
    sys.exit(int(len(found) != len(PUBLISHED) or any(float(f"{each.value:.3g}") != value for each, value in found)))
