"""The page that shows each undiagnosed participant's score beside those of the training cohort."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from asd_bidsapp.io.derivatives.saved_model import SavedModel
from asd_bidsapp.io.derivatives.summary import Summary, pluralise_control_name
from asd_bidsapp.reports import formatting
from asd_bidsapp.reports.core import BLUE, VERMILION, render_template
from asd_bidsapp.stats.predictions import compute_percentiles
from asd_bidsapp.stats.score_context import ErrorRate, estimate_error_rate

MAX_PARTICIPANTS = 100
"""A larger cohort is better served by `predictions.tsv`."""
BIN_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class ParticipantScore:
    """One participant's score, and its position among the training cohort's."""

    participant_id: str
    probability: float
    control_percentile: float
    case_percentile: float
    error_rate: ErrorRate
    unusual_measures: list[str]


def render_participant_scores(scores: pd.DataFrame, model: SavedModel, summary: Summary) -> str:
    """Return `participants.html`, for a `model` that has `class_probabilities`.

    `scores` is indexed by participant identifier. It has the `probability`, the `reason` if that is
    NaN, and the comma-separated measures that are `unusual`.
    """
    controls, cases = cast(tuple[np.ndarray, np.ndarray], model.class_probabilities)
    is_scored = scores["probability"].notna()
    participants = [
        ParticipantScore(
            participant_id=str(participant_id),
            probability=probability,
            control_percentile=compute_percentiles(np.array(probability), controls).item(),
            case_percentile=compute_percentiles(np.array(probability), cases).item(),
            error_rate=estimate_error_rate(probability, controls, cases),
            unusual_measures=[
                formatting.DISPLAY_NAMES.get(name, name) for name in unusual.split(", ") if name
            ],
        )
        for participant_id, probability, unusual in zip(
            scores.index[is_scored],
            scores["probability"][is_scored],
            scores["unusual"][is_scored].fillna(""),
            strict=True,
        )
    ]
    fractions = np.array(
        [np.histogram(values, BIN_COUNT, (0, 1))[0] / values.size for values in (controls, cases)]
    )
    return render_template(
        "group/participants.html",
        model=model,
        summary=summary,
        controls=pluralise_control_name(model.control_name),
        class_sizes=(controls.shape[1], cases.shape[1]),
        histograms=list(
            zip((fractions / fractions.max()).tolist(), (BLUE, VERMILION), strict=True)
        ),
        participants=participants,
        unscored=scores["reason"][~is_scored].to_dict(),
        formatting=formatting,
    )
