"""The thresholds that were fitted to one set of weights. They are stored in the model's header."""

from dataclasses import dataclass

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.models import Model


@dataclass(frozen=True)
class Calibration:
    """The defaults are those of format 1 models, which store none."""

    # Subtracted from every logit on slices of 4 mm or more, and proportionally from 2 mm.
    thick_slice_logit: float = 0.6
    # The search of the whole head: its voxel size, and what makes a connected component a candidate.
    search_spacing_mm: float = 2.6
    candidate_logit: float = -1.0
    min_candidate_ml: float = 0.15
    min_peak_logit: float = 2.5
    # The mean probability inside a candidate, seen close up, at which it is accepted, or returned alone with a flag.
    accept_probability: float = 0.85
    review_probability: float = 0.76


UNCALIBRATED = Calibration(thick_slice_logit=0.0)


def get_calibration(model: Model) -> Calibration:
    try:
        return Calibration(**{name: float(value) for name, value in model.details.get("calibration", {}).items()})
    except (AttributeError, TypeError, ValueError) as error:
        raise GliomaSegError(f"The model {model.name} has an invalid calibration; copy or train it again.") from error
