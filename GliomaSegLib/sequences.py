"""The supported MR sequences, and inference of a scan's sequence from its DICOM tags or its name."""

import re
from collections.abc import Mapping
from typing import Any

from GliomaSegLib.errors import GliomaSegError

TITLES = {"flair": "FLAIR", "t1c": "Contrast T1", "t1": "T1", "t2": "T2"}
BUNDLED = ("flair", "t1c")
SPELLINGS = {
    "flair": ("flair", "t2flair", "t2f"),
    "t1c": ("t1c", "t1ce", "t1gd", "t1post", "t1wce", "cet1", "contrastt1"),
    "t1": ("t1", "t1w", "t1n", "t1pre"),
    "t2": ("t2", "t2w"),
}
# The DICOM keywords that `infer_sequence` uses. The last five are from enhanced MR.
SEQUENCE_KEYWORDS = (
    "Modality",
    "ImageType",
    "SeriesDescription",
    "ProtocolName",
    "ScanningSequence",
    "RepetitionTime",
    "EchoTime",
    "InversionTime",
    "ContrastBolusAgent",
    "ContrastBolusVolume",
    "AcquisitionContrast",
    "EchoPlanarPulseSequence",
    "EffectiveEchoTime",
    "InversionTimes",
    "ContrastBolusAgentAdministered",
)
UNSUPPORTED = "unsupported"

# Patterns apply to lower-case text whose words are separated by single spaces.
_AGENT = r"c|ce|gd|gad\w*|con|contrast|km|cm|ktg"
_T1_NAME = re.compile(
    r"(?<![a-z])(?:[23]d|[es]|ce)?t1(?!\d)|\b(?:mp ?rage|mpr ?age|bravo|(?:ir)?f?spgr|tfl\w*|tfe|vibe|lava|thrive)"
)
_T2_NAME = re.compile(r"(?<![a-z])(?:[23]d|[es])?t2(?!\d)")
_FLAIR_NAME = re.compile(r"flair|dark ?fluid|\bda fl\b|\bt2f\b")
_CONTRAST_NAME = re.compile(
    rf"\b(?:{_AGENT}|post\w*|enh|enhanced|dotarem|magnevist|multihance|prohance|omniscan|clariscan)\b"
    rf"|t1w?(?:{_AGENT}|post)\b|\b(?:ce|contrast)t1"
)
_NO_CONTRAST_NAME = re.compile(
    rf"\b(?:pre|non|no|without|wo|w o|sans|ohne|sin) ?(?:{_AGENT}|enhanced)\b"
    r"|\b(?:pre|nativ|native|wo|w o|unenhanced|ce no|ce none)\b|t1w?(?:pre|n)\b"
)
_TIME_POINT_NAME = re.compile(r"\b(?:pre|post) ?(?:op\w*|surg\w*|rt|radi\w*|treat\w*|therap\w*|chemo\w*|process\w*)")
_UNSUPPORTED_NAME = re.compile(
    r"\b(?:dwi|dti|adc|diff\w*|trace\w*|swi|swan|tof|mra|mrv|bold|fmri|perf\w*|dsc|dce|asl|stir|dir|psir|pd|pdw|ciss"
    r"|fiesta|hemo|heme|loc|locali[sz]er|scout|survey|subtraction|mip|ct|pet|seg|mask|label|labels)\b"
    r"|t2w? ?(?:star|ffe|gre|fl2d)|t[12] ?(?:map|rho)|\bsub\b(?! \w*\d)"
)
_UNSUPPORTED_IMAGE_TYPES = {"DIFFUSION", "ADC", "PERFUSION", "LOCALIZER", "MOSAIC", "PROJECTION IMAGE", "SUB"}
_WEIGHTING_BY_ACQUISITION_CONTRAST = {"T1": "t1", "T2": "t2", "FLUID_ATTENUATED": "flair"}


def sequence_named(text: str) -> str:
    """The sequence that a name such as `FLAIR` or `T1-CE` stands for."""
    plain = re.sub(r"[\W_]", "", text.lower())
    for name, spellings in SPELLINGS.items():
        if plain in spellings:
            return name
    raise GliomaSegError(f"The sequence '{text}' is unknown; use flair or t1c.")


def infer_sequence(name: str, tags: Mapping[str, Any] | None = None) -> str | None:
    """Return a key of TITLES, or None if the evidence is missing, contradictory or denotes another sequence.

    Acquisition parameters take precedence over the series description, which takes precedence over `name`.

    Args:
        name: The name of the volume or of its file.
        tags: DICOM values by keyword (see SEQUENCE_KEYWORDS), if the scan has any.
    """
    tags = tags or {}
    texts = [_normalise_text(text) for text in (tags.get("SeriesDescription"), name, tags.get("ProtocolName"))]
    named_weighting = next(filter(None, map(_infer_weighting_from_text, texts)), None)
    weighting = _infer_weighting_from_tags(tags) or named_weighting
    if UNSUPPORTED in (weighting, named_weighting):
        return None
    if weighting == "t2" and named_weighting == "flair" and not _get_inversion_time(tags):
        return "flair"  # Philips stores the inversion time in a private tag.
    if weighting != "t1":
        return weighting
    named_contrast = next((found for text in texts if (found := _infer_contrast_from_text(text)) is not None), None)
    if _has_contrast_agent(tags):
        # Some scanners record the agent on every series of the study, including those before the injection.
        return None if named_contrast is False else "t1c"
    return "t1c" if named_contrast else "t1"


def _normalise_text(text: object) -> str:
    lowered = str(text or "").lower().replace("t2*", "t2star")
    lowered = re.sub(r"(?<!\S)-c\b|\bc-(?!\w)", " pre ", lowered)
    return _TIME_POINT_NAME.sub("", re.sub(r"[\W_]+", " ", lowered))


def _infer_weighting_from_text(text: str) -> str | None:
    is_t1, is_t2 = bool(_T1_NAME.search(text)), bool(_T2_NAME.search(text))
    if _UNSUPPORTED_NAME.search(text):
        return UNSUPPORTED
    if is_t1:  # "T1 FLAIR" is T1-weighted.
        return None if is_t2 or re.search(r"\b(?:to|in|on|reg\w*) t1", text) else "t1"
    if _FLAIR_NAME.search(text):
        return "flair"
    return "t2" if is_t2 else None


def _infer_contrast_from_text(text: str) -> bool | None:
    if _NO_CONTRAST_NAME.search(text):
        return False
    return True if _CONTRAST_NAME.search(text) else None


def _infer_weighting_from_tags(tags: Mapping[str, Any]) -> str | None:
    if (
        tags.get("Modality", "MR") not in ("MR", "OT")
        or "EP" in _get_values(tags, "ScanningSequence")
        or tags.get("EchoPlanarPulseSequence") == "YES"
        or _UNSUPPORTED_IMAGE_TYPES.intersection(_get_values(tags, "ImageType"))
    ):
        return UNSUPPORTED
    repetition_ms, inversion_ms = _get_number(tags, "RepetitionTime"), _get_inversion_time(tags)
    echo_ms = _get_number(tags, "EchoTime") or _get_number(tags, "EffectiveEchoTime")
    if echo_ms >= 60 and inversion_ms:
        return "flair" if inversion_ms >= 1400 else UNSUPPORTED  # A short inversion time is STIR.
    if echo_ms >= 60 and repetition_ms >= 1500:
        # Without its time, an inversion recovery may be FLAIR or STIR.
        return None if "IR" in _get_values(tags, "ScanningSequence") else "t2"
    if 0 < echo_ms <= 35 and 300 <= inversion_ms < 1400:
        return "t1"
    is_gradient_echo = "GR" in _get_values(tags, "ScanningSequence")  # T2*-weighted if the echo is long
    if 0 < echo_ms <= (8 if is_gradient_echo else 30) and 0 < repetition_ms <= 900:
        return "t1"
    return _WEIGHTING_BY_ACQUISITION_CONTRAST.get(str(tags.get("AcquisitionContrast")))


def _has_contrast_agent(tags: Mapping[str, Any]) -> bool:
    agent = re.sub(r"[\W_]", "", str(tags.get("ContrastBolusAgent") or "").lower())
    return (
        agent not in ("", "0", "n", "na", "no", "none", "nocontrast", "without")
        or _get_number(tags, "ContrastBolusVolume") > 0
        or tags.get("ContrastBolusAgentAdministered") == "YES"
    )


def _get_inversion_time(tags: Mapping[str, Any]) -> float:
    return _get_number(tags, "InversionTime") or _get_number(tags, "InversionTimes")


def _get_values(tags: Mapping[str, Any], keyword: str) -> list[str]:
    """Return a tag's values, whether it is a list or text with DICOM's backslash separator."""
    value = tags.get(keyword) or []
    return [str(part) for part in value] if isinstance(value, list | tuple) else str(value).split("\\")


def _get_number(tags: Mapping[str, Any], keyword: str) -> float:
    """Return a tag's first value, or 0 if it is missing or not a number."""
    try:
        return float(_get_values(tags, keyword)[0])
    except (IndexError, ValueError):
        return 0.0
