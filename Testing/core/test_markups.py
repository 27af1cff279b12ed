import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from GliomaSegLib import Box, GliomaSegError, read_boxes, read_outlines, read_points
from GliomaSegLib.io.markups import write_boxes

FCSV_HEADER = "# CoordinateSystem = LPS\n# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
FCSV_ROW = "1,1,2,3,0,0,0,1,1,1,0,F-1,,,2,0\n"


def save_text(path, text):
    path.write_text(text, "utf-8")
    return path


def save_markup(directory, **fields):
    return save_text(directory / "a.mrk.json", json.dumps({"markups": [fields]}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.fcsv", FCSV_HEADER + FCSV_ROW + "2,0,0,0,0,0,0,1,1,1,0,F-2,,,0,0\n"),
        ("a.fcsv", FCSV_HEADER + "#" + FCSV_ROW),
        ("a.fcsv", "# CoordinateSystem = RAS\n# columns = z,y,x,label\n3,-2,-1,a\n"),
        ("a.fcsv", FCSV_HEADER.replace("NodeID", "NodeID,rater") + "1,1,2,3,0,0,0,1,1,1,0,F-1,,,AB\n"),
        ("a.csv", '"label","l","p","s","defined"\n"F-1",1,2,3,1\n"F-2",0,0,0,0\n'),
        ("a.csv", "label;r;a;s\nF-1;-1,0;-2,0;3,0\n"),
    ],
)
def test_read_points_from_tables(tmp_path, name, text):
    assert read_points(save_text(tmp_path / name, text)).tolist() == [[-1, -2, 3]]


@pytest.mark.parametrize(
    "row",
    [
        "2,,2,3,0,0,0,1,1,1,0,F-2,,,2,0",
        "2,1,2",
        "2,1,two,3",
        "2,1,nan,3",
        '2,1,2,3,0,0,0,1,1,1,0,"F-2,,,0,0',
        "2,1,2,3,0,0,0,1,1,1,0,left,upper,rim,node",
        "2,1,5,2,5,3,5,0,0,0,1,1,1,0,F-2,,,2,0",
    ],
)
def test_bad_fcsv_row_is_refused_with_line_number(tmp_path, row):
    with pytest.raises(GliomaSegError, match=r"[Ll]ine 4 of a\.fcsv"):
        read_points(save_text(tmp_path / "a.fcsv", FCSV_HEADER + FCSV_ROW + row))


@pytest.mark.parametrize("point", [{"position": [1, "x", 3]}, {"position": [1, 2]}, {}, {"positionStatus": "defnied"}])
def test_bad_control_point_is_named(tmp_path, point):
    path = save_markup(tmp_path, type="Fiducial", controlPoints=[{"position": [1, 2, 3]}, point])
    with pytest.raises(GliomaSegError, match=r"point 2 of markup 1 in a\.mrk\.json"):
        read_points(path)


def test_closed_curve_follows_slicer_spline(tmp_path):
    points = [{"position": point} for point in ([10, 0, 0], [0, 10, 0], [-10, 0, 0], [0, -20, 0])]
    (outline,) = read_outlines(save_markup(tmp_path, type="ClosedCurve", coordinateSystem="RAS", controlPoints=points))
    # From vtkMRMLMarkupsClosedCurveNode.GetCurvePointsWorld in Slicer 5.12.
    expected = [[9.855, 2.1025, 0], [6.875, 7.8125, 0], [-6.875, -12.8125, 0], [9.855, -2.3825, 0]]
    assert outline.points_ras[[1, 5, 25, 39]] == pytest.approx(np.array(expected))


def test_written_box_has_slicer_layout(tmp_path):
    write_boxes([Box([1, 2, 3], [4, 5, 6])], tmp_path / "a.mrk.json")
    (markup,) = json.loads((tmp_path / "a.mrk.json").read_text())["markups"]
    assert (markup["coordinateSystem"], markup["center"]) == ("LPS", [-1, -2, 3])
    assert [point["position"] for point in markup["controlPoints"]] == [[-1, -2, 3]]


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.lists(st.floats(-180, 180), min_size=6, max_size=6), st.sampled_from([-1, 1]))
def test_box_round_trips(tmp_path_factory, numbers, handedness):
    box = Box(numbers[:3], [4, 9, 16], handedness * Rotation.from_rotvec(numbers[3:], degrees=True).as_matrix())
    path = tmp_path_factory.mktemp("box") / "a.mrk.json"
    write_boxes([box], path)
    distances = np.linalg.norm(read_boxes(path)[0].corners_ras()[:, None] - box.corners_ras(), axis=-1)
    assert distances.min(0).max() < 1e-6
