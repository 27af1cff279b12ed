"""Each RANO rule on both sides of its threshold."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from GliomaSegLib.analysis.rano import CRITERIA, Course, LesionHistory, LesionState, assess_response


def make_state(diameter_mm, criteria):
    """A sphere; its volume is in arbitrary units."""
    size = diameter_mm**2 if criteria == "rano" else diameter_mm
    return LesionState(diameter_mm**3, size, diameter_mm, diameter_mm >= 10, 0 < diameter_mm < 2)


def assess(lesions, criteria="rano", **options):
    """`lesions` holds each lesion's diameters, from the baseline on."""
    histories = [
        LesionHistory(number, [make_state(diameter, criteria) for diameter in diameters])
        for number, diameters in enumerate(lesions, 1)
    ]
    return assess_response(Course(CRITERIA[criteria], histories, len(lesions[0]), **options))


@pytest.mark.parametrize(
    ("criteria", "options", "exponent", "percent", "category"),
    [
        ("rano", {}, 2, 25, "progression"),
        ("rano", {}, 2, -50, "partial"),
        ("rano", {"non_enhancing": True}, 2, -25, "minor"),
        ("rano", {"by_volume": True}, 3, 40, "progression"),
        ("rano", {"by_volume": True}, 3, -65, "partial"),
        ("rano", {"by_volume": True, "non_enhancing": True}, 3, -40, "minor"),
        ("rano-bm", {}, 1, 20, "progression"),
        ("rano-bm", {}, 1, -30, "partial"),
    ],
)
def test_percentage_threshold(criteria, options, exponent, percent, category):
    at_threshold, below_threshold = (
        assess([[40, 40 * (1 + change / 100) ** (1 / exponent)]], criteria, **options)
        for change in (percent, 0.995 * percent)
    )
    assert (at_threshold.category, below_threshold.category) == (category, "stable")
    assert f"{percent:+.1f}%" in at_threshold.reason


@pytest.mark.parametrize(
    ("criteria", "lesions", "category", "reason"),
    [
        ("rano", [[40, 30]], "stable", "-43.8%"),  # Enhancing disease has no minor response.
        ("rano", [[40, 20, 22.4]], "progression", "from the nadir of 400"),
        ("rano", [[40, 20, 22.3]], "partial", "from the baseline of 1600"),
        ("rano", [[40, 0]], "complete", "No lesion is left"),
        ("rano", [[40, 0], [4, 4]], "partial", "outside the sum remains"),
        ("rano", [[9, 0]], "stable", "No lesion was measurable"),
        ("rano", [[40, 20], [0, 10]], "progression", "Lesion 2 is new and measurable"),
        ("rano", [[40, 20], [0, 9.9]], "partial", "New, but not measurable: lesion 2"),
        ("rano", [[40, 40, 40], [12, 0, 10]], "progression", "Lesion 2 has returned"),
        # A remnant counts once it has gained 5 mm or is measurable.
        ("rano", [[40, 4, 9]], "progression", "nadir"),
        ("rano", [[40, 4, 8.9]], "partial", "too small to measure"),
        ("rano", [[40, 8, 10]], "progression", "nadir"),
        ("rano", [[40, 8, 9.9]], "partial", "too small to measure"),
        ("rano", [[40, 0, 5]], "progression", "nadir of 0"),
        ("rano", [[40, 0, 4.9]], "partial", "too small to measure"),
        # A fourth lesion joins the sum of three targets at +25%.
        ("rano", [[21, 23.5]] * 3 + [[20, 20 * 1.25**0.5]], "progression", "with non-target lesion 4"),
        ("rano", [[21, 14.8]] * 3 + [[20, 20 * 1.25**0.5]], "stable", "with non-target lesion 4"),
        ("rano", [[21, 14.8]] * 3 + [[20, 22.3]], "partial", "The sum of products is"),
        # A small lesion joins once it has gained 5 mm and is measurable.
        ("rano", [[12, 12], [5, 10]], "progression", "with non-target lesion 2"),
        ("rano", [[12, 12], [5.1, 10]], "stable", "+0.0%"),
        ("rano", [[12, 12], [4, 9.9]], "stable", "+0.0%"),
        ("rano", [[5, 10]], "progression", "with non-target lesion 1"),
        ("rano-bm", [[40, 20], [0, 2]], "progression", "Lesion 2 is new"),
        ("rano-bm", [[40, 20], [0, 1]], "partial", "equivocal"),
        ("rano-bm", [[12, 17], [12, 14]], "progression", "+29.2%"),
        ("rano-bm", [[12, 16.9], [12, 16.9]], "stable", "no lesion gained 5 mm"),
        # A sixth lesion is unequivocal progression at 20% and 5 mm, if measurable.
        ("rano-bm", [[40, 40]] * 5 + [[30, 36]], "progression", "Non-target lesion 6"),
        ("rano-bm", [[40, 40]] * 5 + [[30, 35.9]], "stable", "+0.0%"),
        ("rano-bm", [[40, 40]] * 5 + [[12, 17]], "progression", "Non-target lesion 6"),
        ("rano-bm", [[40, 40]] * 5 + [[12, 16.9]], "stable", "+0.0%"),
        ("rano-bm", [[40, 40]] * 4 + [[12, 17]], "stable", "+2.9%"),
        ("rano-bm", [[40, 40], [4, 10]], "progression", "Non-target lesion 2"),
        ("rano-bm", [[40, 40], [4, 9.9]], "stable", "+0.0%"),
    ],
)
def test_rule_gives_category_and_reason(criteria, lesions, category, reason):
    response = assess(lesions, criteria)
    assert response.category == category
    assert reason in response.reason


def test_remaining_rim_prevents_complete_response():
    assert assess([[40, 0]], has_rim=True).category == "partial"


@pytest.mark.parametrize(
    ("criteria", "longest_mm", "perpendicular_mm", "slice_count", "spacing_mm", "expected"),
    [
        ("rano", 10, 10, 2, 5, True),
        ("rano", 30, 9.9, 2, 1, False),
        ("rano", 30, 30, 1, 1, False),
        ("rano", 13, 13, 2, 6.5, True),
        ("rano", 13, 12.9, 2, 6.5, False),
        ("rano-bm", 10, 5, 2, 5, True),
        ("rano-bm", 9.9, 5, 2, 1, False),
        ("rano-bm", 10, 4.9, 2, 1, False),
        ("rano-bm", 10, 5, 1, 1, False),
        ("rano-bm", 13, 5, 2, 6.5, True),
        ("rano-bm", 12.9, 5, 2, 6.5, False),
    ],
)
def test_measurability_threshold(criteria, longest_mm, perpendicular_mm, slice_count, spacing_mm, expected):
    assert CRITERIA[criteria].is_measurable(longest_mm, perpendicular_mm, slice_count, spacing_mm) is expected


DIAMETERS = st.sampled_from([0, 1, 4, 6, 9.5, 10, 12, 17, 25, 40])


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.lists(st.lists(DIAMETERS, min_size=3, max_size=3), min_size=1, max_size=7),
    st.sampled_from([("rano", False), ("rano", True), ("rano-bm", False)]),
)
def test_repeated_visit_keeps_category(lesions, mode):
    criteria, by_volume = mode
    repeated = [[*diameters, diameters[-1]] for diameters in lesions]
    assert assess(repeated, criteria, by_volume=by_volume) == assess(lesions, criteria, by_volume=by_volume)
    unchanged = [[diameters[0]] * 3 for diameters in lesions]
    assert assess(unchanged, criteria, by_volume=by_volume).category == "stable"
