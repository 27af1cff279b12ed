"""Slicer's markups files, in LPS or RAS: `.mrk.json`, `.fcsv` and the exported control point table."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.point_tables import parse_numbers, read_fcsv, read_point_table
from GliomaSegLib.io.tables import read_text
from GliomaSegLib.prompts import Box, Outline

SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/"
    "Resources/Schema/markups-schema-v1.0.3.json#"
)
TO_RAS = {"lps": LPS_TO_RAS, "1": LPS_TO_RAS, "ras": np.eye(3), "0": np.eye(3)}
MM_PER_UNIT = {"mm": 1.0, "um": 0.001, "cm": 10.0, "m": 1000.0}
IS_PLACED = {"defined": True, "undefined": False, "preview": False, "missing": False}
TABLE_READERS = {".fcsv": read_fcsv, ".csv": read_point_table, ".tsv": read_point_table, ".xlsx": read_point_table}
POINT_TYPES, BOX_TYPES, CURVE_TYPES = ("fiducial",), ("roi",), ("closedcurve", "curve")
POINTS_PER_CURVE_SEGMENT = 10  # Slicer's default
MAX_CURVE_POINTS = 5_000


@dataclass(frozen=True)
class Markup:
    """One entry of a file's `markups` list. `location` names it in messages."""

    fields: dict[str, Any]
    location: str

    @property
    def type(self) -> str:
        return self.fields["type"].lower()

    def get_matrix_to_ras(self) -> Array:
        units = self.fields.get("coordinateUnits", "mm")
        code = units[0] if isinstance(units, list) and units else units  # a list is a coded concept
        scale = _look_up(MM_PER_UNIT, code, f"The unit of {self.location}")
        system = self.fields.get("coordinateSystem", "LPS")
        return scale * _look_up(TO_RAS, system, f"The coordinate system of {self.location}")

    def get_points_ras(self) -> Array:
        """Return the control points that have been placed."""
        points = self.fields.get("controlPoints", [])
        if not _is_list_of_objects(points):
            raise GliomaSegError(f"The controlPoints of {self.location} are not a list of points; correct them.")
        positions = []
        for number, point in enumerate(points, 1):
            location = f"point {number} of {self.location}"
            if _look_up(IS_PLACED, point.get("positionStatus", "defined"), f"The positionStatus of {location}"):
                positions.append(parse_numbers(point.get("position"), 3, f"The position of {location}"))
        return np.reshape(positions, (-1, 3)) @ self.get_matrix_to_ras()

    def get_box(self) -> Box:
        fields, to_ras = {"orientation": np.eye(3).ravel().tolist()} | self.fields, self.get_matrix_to_ras()
        centre, size, orientation = (
            np.array(parse_numbers(fields.get(key), count, f"The {key} of {self.location}"))
            for key, count in (("center", 3), ("size", 3), ("orientation", 9))
        )
        scale = abs(to_ras[0, 0])
        return Box(centre @ to_ras, size * scale, orientation.reshape(3, 3).T @ to_ras / scale)

    def get_outline(self) -> Outline:
        """Return the curve as Slicer draws it on loading. No markups file stores a curve type, so that is a spline.

        The spline is vtkCurveGenerator's: cubic, with one unit of its parameter between control points.
        """
        from scipy.interpolate import CubicSpline

        points = Outline(self.get_points_ras()).points_ras
        if len(points) > MAX_CURVE_POINTS:
            raise GliomaSegError(f"The curve in {self.location} has over {MAX_CURVE_POINTS:,} points; resample it.")
        is_closed = self.type == "closedcurve"
        knots = np.concatenate([points, points[:1]]) if is_closed else points
        spline = CubicSpline(np.arange(len(knots)), knots, bc_type="periodic" if is_closed else "clamped")
        return Outline(spline(np.linspace(0, len(knots) - 1, (len(knots) - 1) * POINTS_PER_CURVE_SEGMENT + 1)))


def read_points(path: str | Path) -> Array:
    """Return every placed point of the file's point lists, in RAS."""
    markups = _select_markups(Path(path), POINT_TYPES, "points")
    return np.concatenate([np.empty((0, 3)), *(markup.get_points_ras() for markup in markups)])


def read_boxes(path: str | Path) -> list[Box]:
    return [markup.get_box() for markup in _select_markups(Path(path), BOX_TYPES, "boxes")]


def read_outlines(path: str | Path) -> list[Outline]:
    return [markup.get_outline() for markup in _select_markups(Path(path), CURVE_TYPES, "closed curves")]


def write_points(points_ras: Array, path: str | Path, overwrite: bool = False) -> None:
    _write_markups([{"type": "Fiducial", "controlPoints": _make_control_points(points_ras)}], path, overwrite)


def write_boxes(boxes: list[Box], path: str | Path, overwrite: bool = False) -> None:
    """Write ROIs as Slicer does: with right-handed axes, and the centre as the one control point."""
    markups = [
        {
            "type": "ROI",
            "roiType": "Box",
            "center": (box.centre_ras @ LPS_TO_RAS).tolist(),
            "size": box.size_mm.tolist(),
            "orientation": (np.sign(np.linalg.det(box.axes)) * box.axes @ LPS_TO_RAS).T.ravel().tolist(),
            "controlPoints": _make_control_points(box.centre_ras),
        }
        for box in boxes
    ]
    _write_markups(markups, path, overwrite)


def _make_control_points(points_ras: Array) -> list[dict[str, Any]]:
    points_lps = np.reshape(points_ras, (-1, 3)) @ LPS_TO_RAS
    return [{"position": point, "positionStatus": "defined"} for point in points_lps.tolist()]


def _write_markups(markups: list[dict[str, Any]], path: str | Path, overwrite: bool) -> None:
    with writing(path, overwrite) as temporary_path:
        document = {"@schema": SCHEMA, "markups": [markup | {"coordinateSystem": "LPS"} for markup in markups]}
        temporary_path.write_text(json.dumps(document, indent=1))


def read_markups(path: Path, table_type: str = POINT_TYPES[0]) -> list[Markup]:
    """Return the file's markups. The tabular formats store no type, so theirs is `table_type`."""
    if read_table := TABLE_READERS.get(path.suffix.lower()):
        system, positions = read_table(path)
        points = [{"position": position} for position in positions]
        return [Markup({"type": table_type, "coordinateSystem": system, "controlPoints": points}, path.name)]
    remedy = "save it from Slicer as .mrk.json"
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise GliomaSegError(
            f"Line {error.lineno} of {path.name} is not valid JSON ({error.msg}); {remedy}."
        ) from error
    except (RecursionError, ValueError):
        document = None
    entries: Any = document.get("markups") if isinstance(document, dict) else None
    if not _is_list_of_objects(entries) or not all(isinstance(entry.get("type"), str) for entry in entries):
        raise GliomaSegError(f"{path.name} is not a markups file, which lists markups and their types; {remedy}.")
    return [Markup(entry, f"markup {number} in {path.name}") for number, entry in enumerate(entries, 1)]


def _select_markups(path: Path, types: tuple[str, ...], description: str) -> list[Markup]:
    markups = read_markups(path, CURVE_TYPES[0] if types == CURVE_TYPES else POINT_TYPES[0])
    selected = [markup for markup in markups if markup.type in types]
    if markups and not selected:
        raise GliomaSegError(
            f"{path.name} holds a markup of type {markups[0].fields['type']} but no {description}; choose another file."
        )
    return selected


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _look_up[T](options: dict[str, T], value: object, location: str) -> T:
    key = str(value).strip().lower()
    if key not in options:
        raise GliomaSegError(f"{location} is '{str(value)[:40]}'; give one of {', '.join(options)}.")
    return options[key]
