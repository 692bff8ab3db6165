"""A model fitted to a full cohort, and the fingerprints of its training subjects.

Fingerprints detect overlap with a new cohort. They could identify a subject, and models and
analysis directories are often shared, so they are stored with the time series, and a model contains
only the checksum of their file.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import safetensors.numpy

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.errors import OutputError
from asd_bidsapp.io.derivatives.manifest import compute_sha256
from asd_bidsapp.io.derivatives.paths import (
    FINGERPRINTS_DIRECTORY,
    FINGERPRINTS_FILE,
    SETTINGS_FILE,
    get_analysis_directory,
)
from asd_bidsapp.io.derivatives.sidecar import Denoising
from asd_bidsapp.models.amplitude import damp_amplitude
from asd_bidsapp.models.imputation import fill_missing_edges
from asd_bidsapp.models.predictor import LayerStack, average_logits
from asd_bidsapp.models.transforms import RegressOut, build_covariate_design
from asd_bidsapp.stats.distribution_shift import (
    compare_with_mean,
    format_outlier_reason,
    get_min_similarity,
)
from asd_bidsapp.timeseries.connectivity import Recipe, Runs, create_default_recipe
from asd_bidsapp.timeseries.resampling import Sampling
from asd_bidsapp.utils.filesystem import compute_digest, read_json_or_empty, write_file
from asd_bidsapp.utils.permissions import Permissions

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SavedMember:
    """One predictor of a saved model, with the specification of its features."""

    regions: Regions
    denoising: Denoising
    predictor: LayerStack
    ensemble_weight: float = 1.0
    """The weight of this member's logit in the model's mean."""
    recipe: Recipe | None = None
    extractor_state: np.ndarray | None = None
    """The fitted parameters of `recipe`, if it has any."""
    edge_means: np.ndarray | None = None
    """The training mean of each edge, which is imputed for the edges of an empty region."""
    sampling: Sampling | None = None
    """None if the repetition time of the training runs was unknown."""
    confounds: tuple[str, ...] = ()
    """The design columns that are the features if `recipe` is None."""
    regression: RegressOut | None = None

    @property
    def view(self) -> tuple[str, str]:
        """The names of the atlas and the denoising strategy."""
        return self.regions.atlas, self.denoising.name

    def compute_logit(self, features: np.ndarray, subject: pd.DataFrame) -> float:
        """Return the score for (n_features,) `features`. `subject` is one row of phenotypes."""
        if self.edge_means is not None:
            features = fill_missing_edges(features, self.edge_means)
            if self.recipe and self.recipe.damps_amplitude:
                features = damp_amplitude(features, self.edge_means)
        features = features[None]
        if self.regression:
            features = self.regression.transform(features, subject)
        return float(self.predictor.predict_logits(features)[0])

    def score_confounds(self, subjects: pd.DataFrame) -> np.ndarray:
        """Return the score of each of `subjects`, for a member whose features are `confounds`."""
        design = build_covariate_design(subjects, self.confounds)
        return self.predictor.predict_logits(design.to_numpy())


class Score(NamedTuple):
    """The result of scoring one subject."""

    logit: float
    """NaN if the subject was not scored, in which case `reason` says why."""
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    """An ensemble of fitted predictors, with a description of its training data."""

    name: str
    description: str
    case_name: str
    control_name: str
    members: Sequence[SavedMember]
    window: int
    """The window length of the training connectomes, in volumes."""
    training: Mapping[str, int]
    """The counts `n`, `n_cases`, `sites` and `n_reference`."""
    within: str
    """The strata within which subjects were compared for `metrics`, such as "sites"."""
    metrics: Sequence[Mapping[str, Any]]
    """The model's rows of `metrics.tsv`."""
    scan_hashes: frozenset[str]
    """The checksums of the training tables, for excluding them from an external validation."""
    fingerprints_hash: str | None
    """The checksum of the training subjects' fingerprints file, stored with the time series."""
    mean_connectome: np.ndarray
    """The training mean of the features of `default_recipe` in `first_view`, shape (n_edges,)."""
    is_normalised: bool = True
    first_view: tuple[str, str]
    reference_ranges: dict[str, tuple[float, float]]
    """The lower and upper reference limits of each measure, from the training subjects."""
    variables: tuple[str, ...] = ()
    """The phenotype columns that the model reads, as they were named in the options."""
    reference_name: str = ""
    training_accuracy: Mapping[str, int] | None = None
    """`n_correct` of `n` training subjects, a measure of how far it discloses their diagnoses."""
    target_name: str | None = None
    """The continuous variable that the model predicts; None for a classifier."""
    confound_term: SavedMember | None = None
    """For `combined`, the model of the confounds whose score is added to that of `members`."""
    class_probabilities: tuple[np.ndarray, np.ndarray] | None = None
    """The out-of-fold probabilities of the training controls and cases, (n_repeats, n_subjects).

    Each row is sorted. None for a continuous target, and before format 3.
    """

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The columns of the design matrix of phenotypes that the model reads."""
        member = self.members[0]
        columns = member.regression.columns if member.regression else member.confounds
        return columns + (self.confound_term.confounds if self.confound_term else ())

    @property
    def default_recipe(self) -> Recipe:
        """The log-Euclidean recipe that is used for fingerprints and `mean_connectome`."""
        return create_default_recipe(self.window, self.is_normalised)

    def score_subject(
        self,
        runs_by_member: Sequence[Runs],
        subject: pd.DataFrame,
        default_features: Sequence[np.ndarray] = (),
    ) -> Score:
        """Return the weighted mean score of the members that have runs for a subject.

        Parameters
        ----------
        runs_by_member : sequence
            The subject's runs for each of `members`, already resampled to its `sampling`.
        subject : pandas.DataFrame
            One row of phenotypes.
        default_features : sequence of numpy.ndarray, optional
            The subject's features of `default_recipe` for each of `members`, if already computed.

        Returns
        -------
        Score
            With a NaN logit if a connectome is out of distribution.
        """
        default_recipe = self.default_recipe
        features = {
            (member.view, default_recipe): values
            for member, values in zip(self.members, default_features, strict=False)
        }

        def get_features(member: SavedMember, recipe: Recipe, runs: Runs) -> np.ndarray:
            if (member.view, recipe) not in features:
                features[member.view, recipe] = recipe.compute_features(
                    runs, member.extractor_state
                )
            return features[member.view, recipe]

        logits = np.full(len(self.members), np.nan)
        min_similarity = get_min_similarity(self.reference_ranges)
        for index, (member, runs) in enumerate(zip(self.members, runs_by_member, strict=True)):
            if member.recipe is None or not len(runs):
                continue
            mean = member.edge_means if member.recipe == default_recipe else None
            mean = self.mean_connectome if member.view == self.first_view else mean
            if mean is not None:
                similarity, _ = compare_with_mean(get_features(member, default_recipe, runs), mean)
                if similarity < min_similarity:
                    return Score(np.nan, format_outlier_reason(similarity, min_similarity))
            logits[index] = member.compute_logit(get_features(member, member.recipe, runs), subject)
        logit = average_logits(list(logits), [member.ensemble_weight for member in self.members])
        if self.confound_term:
            logit = logit + self.confound_term.score_confounds(subject)[0]
        return Score(float(logit))


FingerprintsByAtlas = dict[str, list[np.ndarray]]
"""The (n_subjects, n_edges) fingerprints of each view, by atlas identity."""


def encode_fingerprints(view_fingerprints: Iterable[tuple[str, np.ndarray]]) -> bytes:
    """Serialise one (atlas identity, fingerprints) pair for each view, as safetensors."""
    arrays = {
        f"{index} {atlas}": fingerprints
        for index, (atlas, fingerprints) in enumerate(view_fingerprints)
    }
    return safetensors.numpy.save(arrays)


def store_fingerprints(
    content: bytes | None,
    output_directory: Path,
    analysis_directory: Path,
    permissions: Permissions | None,
) -> None:
    """Replace the fingerprints of an analysis with `content`, or delete them if it is None.

    A failed write is logged as a warning.
    """
    name = analysis_directory.name
    if analysis_directory.resolve() != get_analysis_directory(output_directory, name).resolve():
        name += f"-{compute_digest(str(analysis_directory.resolve()))}"
    path = output_directory / FINGERPRINTS_DIRECTORY / f"{name}.safetensors"
    if content is None:
        with suppress(OSError):
            path.unlink()
        return
    try:
        write_file(path, content, permissions)
    except OutputError as error:  # the study may be read-only, and the results saved elsewhere
        logger.warning("%s The saved models cannot check a new cohort for overlap.", error)


def read_fingerprints(model_directory: Path, model: SavedModel) -> FingerprintsByAtlas | None:
    """Read the fingerprints whose file has the checksum `model.fingerprints_hash`.

    Return None unless `model_directory` is still in its analysis directory, and the output
    directory of the training study is readable.
    """
    analysis_directory = model_directory.resolve().parent.parent
    recorded_directory = read_json_or_empty(analysis_directory / SETTINGS_FILE).get("output_dir")
    paths = [analysis_directory / FINGERPRINTS_FILE]  # where release 0.2.0 stored them
    for directory in filter(None, [analysis_directory.parent.parent, recorded_directory]):
        candidates = Path(str(directory), FINGERPRINTS_DIRECTORY).glob("*.safetensors")
        paths += sorted(candidates, key=lambda path: path.stem != analysis_directory.name)
    for path in paths:
        with suppress(OSError):
            content = path.read_bytes()
            if compute_sha256(content) == model.fingerprints_hash:
                return _parse_fingerprints(content)
    return None


def _parse_fingerprints(content: bytes) -> FingerprintsByAtlas:
    fingerprints_by_atlas: FingerprintsByAtlas = {}
    for name, fingerprints in safetensors.numpy.load(content).items():
        fingerprints_by_atlas.setdefault(name.partition(" ")[2], []).append(fingerprints)
    return fingerprints_by_atlas
