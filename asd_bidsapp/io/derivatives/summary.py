"""The content of `results.json`: every value that the text of a group report is based on.

A field's JSON key is its name, unless its metadata has a `json_key`.
"""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, Self, cast

import msgspec

from asd_bidsapp import __version__
from asd_bidsapp.stats.target import BinaryTarget, ContinuousTarget

EXCLUSION_LIST_REASON = "on the exclusion list"
"""The category of exclusion reason that `--exclude` produces."""
DEFAULT_CONTROL_NAME = "control"
"""The default name of the control class in the outputs."""

Row = dict[str, Any]
"""A row of the TSV table that has the same name as the field."""


@dataclass(frozen=True, kw_only=True)
class Characteristic:
    """A demographic variable for cases, controls and the rest: means and SDs, or counts.

    A value is NaN if it would describe fewer than five subjects.
    """

    title: str
    values: list[float]
    standard_deviations: list[float] | None = field(default=None, metadata={"json_key": "spreads"})
    decimals: int = 0
    n_missing: int = 0
    test: str | None = None
    p: float = float("nan")
    """The two-sided p-value of `test`, between cases and controls."""


def pluralise_control_name(name: str) -> str:
    """Return "controls", or the name of a clinical group as it is."""
    return "controls" if name == DEFAULT_CONTROL_NAME else name


@dataclass(frozen=True, kw_only=True)
class LinkedSets:
    """Counts of the sets of identifiers that share a scan or appear to be one subject.

    `cohort.tsv` has the identifiers.
    """

    n_sets: int
    n_with_different_diagnoses: int


@dataclass(frozen=True, kw_only=True)
class CohortSummary:
    """The size, selection, demographics and preprocessing of the analysed cohort."""

    case_name: str
    control_name: str
    n: int
    n_cases: int
    n_controls: int
    views: list[str]
    n_sites: int
    """0 if no subject has a site."""
    protocol_differences: dict[str, list[str]]
    within: str
    """The strata within which subjects are compared, such as "sites"; empty if unstratified."""
    flow: dict[str, list[int]]
    """For each step of subject selection: the counts of cases, controls, the rest, and all."""
    flow_details: dict[str, dict[str, int]]
    """For a step of `flow`: the count of each of the user's reasons, or of each other diagnosis."""
    characteristics: list[Characteristic]
    sites: list[Row]
    conditions: list[str]
    covariates: list[str]
    same_scan: LinkedSets
    same_subject: LinkedSets = field(metadata={"json_key": "same_person"})
    n_linked: int
    """The number of subjects in `same_scan` or `same_subject`."""
    n_with_relatives: int
    n_with_excluded_runs: int = field(metadata={"json_key": "n_with_runs_left_out"})
    n_runs_on_exclusion_list: int
    """Counts only the runs of subjects that remain in the analysis with other runs."""
    n_with_motion: int
    n_with_motion_from_phenotypes: int
    max_mean_fd: float | None
    """The motion threshold in millimetres, or None if it applied to no run."""
    min_volumes: int
    window: int
    resampling: dict[str, str]
    """A description of the filtering or resampling, for each view that had any."""
    dof_lost: list[float]
    """The minimum, median and maximum; empty if unknown."""
    extraction: list[str]
    """The participant level's methods text."""

    @property
    def controls(self) -> str:
        """The name of the control class, in the plural."""
        return pluralise_control_name(self.control_name)

    @property
    def control_group(self) -> str:
        """The name of the control class, in the form that follows "the" in a sentence."""
        return (
            "controls"
            if self.control_name == DEFAULT_CONTROL_NAME
            else f"{self.control_name} group"
        )


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    """The names and the description of a model."""

    name: str
    family: str
    title: str
    family_title: str
    """`title` without the part that distinguishes the model within its family."""
    description: str
    uses_images: bool
    features: list[str] = field(default_factory=list)
    training: list[str] = field(default_factory=list)
    """`features` and `training` are sentences for the methods text."""
    pipeline: dict[str, str] = field(default_factory=dict)
    selects_on_validation: bool = field(default=False, metadata={"json_key": "chooses"})
    is_candidate: bool = False
    """Whether another model selects among this and other candidates. Only appendices show it."""
    single_source: str | None = field(default=None, metadata={"json_key": "alone"})
    """"lab" (the target study) or "reference", if it was trained on only one of the two."""


@dataclass(frozen=True, kw_only=True)
class ReferenceSummary:
    """The reference study that was added to the training data."""

    name: str
    extraction: list[str]
    """The methods text of the reference study's participant level."""
    n: int
    n_cases: int
    n_sites: int
    n_overlapping: int = field(metadata={"json_key": "n_in_both"})
    """The number of subjects excluded because they or a relative are in the target study."""
    views: dict[str, str]
    """The reference view that was used for each view of the target study."""


@dataclass(frozen=True)
class Correlation:
    """A correlation coefficient and its p-value."""

    r: float
    p: float


@dataclass(frozen=True, kw_only=True)
class Confound:
    """The associations of a confound with the target and with the model's score."""

    name: str
    title: str
    auc: float | None
    r: float | None = None
    p: float
    """`p`, and `auc` or for a continuous target `r`, evaluate the confound as a predictor."""
    adjusted_correlation: Correlation = field(metadata={"json_key": "score_given_it"})
    """Between the model's score and the target, adjusted for the confound. One-sided."""
    among_controls: Correlation | None = None
    """The rank correlation between the model's score and the confound. Two-sided."""

    @property
    def effect(self) -> float:
        """`auc` or `r`, whichever applies."""
        return cast(float, self.r if self.auc is None else self.auc)


@dataclass(frozen=True, kw_only=True)
class UnusedVariable:
    """A phenotype column that no option names, and that is associated with the target."""

    column: str
    n: int
    """The number of subjects with a value."""
    effect: float
    """The column's AUC or correlation within sites; for categories, that of the strongest one."""
    p_holm: float


@dataclass(frozen=True, kw_only=True)
class TargetSummary:
    """The continuous variable that the models predict."""

    name: str
    restated_confounds: list[str]
    """The usual confounds that are the target itself, and so were not adjusted for."""
    baseline_mae: float
    """The mean absolute error of always predicting the mean."""


@dataclass(frozen=True, kw_only=True)
class OtherGroup:
    """The primary model's scores for a further diagnosis, as rows of `other_groups.tsv`."""

    name: str
    n: int
    against_controls: Row | None
    cases_against: Row | None
    adjusted_correlation: Correlation | None
    """Between the score and being a case rather than in this group, given the confounds."""


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """The mean gain within folds of `model` over `baseline`, which lacks one `factor`."""

    factor: Literal["images", "pretraining"]
    model: str
    baseline: str
    metric: str
    difference: float
    difference_low: float
    difference_high: float
    p: float


@dataclass(frozen=True, kw_only=True)
class LearningCurveSummary:
    """The rows of `learning_curve.tsv`, and the size of a test set with 80% power."""

    points: list[Row]
    test_size: int | None
    """At the primary model's observed score. None unless the verdict is positive."""
    test_size_at_lower_limit: int | None
    """At the lower limit of that score's 95% interval."""


@dataclass(frozen=True, kw_only=True)
class ConfoundAssociations:
    """The confound associations of the primary model, under one validation scheme."""

    scheme: str
    confounds: list[Confound]
    adjusted_correlation: Correlation = field(metadata={"json_key": "score_given_all"})
    """Between the model's score and the target, adjusted for all the confounds."""


@dataclass(frozen=True, kw_only=True)
class Validation:
    """The cross-validation design."""

    folds: int = 0
    repeats: int = 0
    n_held_out_sites: int = field(default=0, metadata={"json_key": "sites_left_out"})
    fold_column: str | None
    regressed_out: list[str]
    seed: int
    n_unlabelled: int
    """The number of subjects without a diagnosis that were used for pretraining."""


@dataclass(frozen=True, kw_only=True)
class Permutations:
    """The result of a model's permutation test."""

    model: str
    count: int
    observed: float
    p: float


@dataclass(frozen=True, kw_only=True)
class MotionSummary:
    """QC-FC: the correlations of the edges with head motion across subjects."""

    covariates: list[str] = field(metadata={"json_key": "given"})
    median_absolute: float
    significant_fraction: float = field(metadata={"json_key": "significant_share"})
    distance_dependence: float


@dataclass(frozen=True, kw_only=True)
class ExplanationSummary:
    """The most important edges, regions and networks of a model."""

    model: str
    view: str
    edges: str
    """The feature type, such as "log-Euclidean edges"."""
    top_edges: list[Row]
    top_regions: list[Row]
    networks: list[Row]
    network_source: str
    n_permutations: int = field(metadata={"json_key": "n_shuffles"})


@dataclass(frozen=True, kw_only=True)
class AppendixSummary:
    """A section that a model adds to the report."""

    name: str
    title: str
    template: str
    values: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class RangeCheck:
    """A measure's reference range from training, and the number of subjects outside it."""

    name: str
    low: float
    high: float
    n_non_missing: int = field(metadata={"json_key": "n_known"})
    n_outside: int


@dataclass(frozen=True, kw_only=True)
class ApplicationSummary:
    """The application of a saved model to a new cohort."""

    n_trained_on: int
    overlap_checked: bool
    """Whether the fingerprints of the training subjects were available."""
    n_overlapping: int = field(metadata={"json_key": "n_seen_in_training"})
    n_scored: int
    n_out_of_distribution: int
    range_checks: list[RangeCheck] = field(metadata={"json_key": "unusual"})
    training_metrics: list[Row]
    training_within: str
    has_participant_page: bool = False


@dataclass(frozen=True, kw_only=True)
class Baselines:
    """The scores of a constant prediction, for the subjects of the first row of the metrics."""

    accuracy: float
    """The accuracy of always predicting the larger class."""
    brier: float
    """The Brier score of always predicting the fraction of cases."""

    @classmethod
    def from_metrics(cls, row: Row) -> Self:
        """Compute the baselines from the `n` and `n_cases` of a row of `metrics.tsv`."""
        prevalence = row["n_cases"] / row["n"]
        return cls(accuracy=max(prevalence, 1 - prevalence), brier=prevalence * (1 - prevalence))


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The conclusion of a report: its headline, answers by question, and cautions."""

    headline: str
    positive: bool
    answers: dict[str, str] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The root of `results.json`. The primary model and its first scheme lead every list."""

    software_version: str = __version__
    verdict: Verdict = Verdict(headline="", positive=False)
    notes: list[str]
    cohort: CohortSummary
    target: TargetSummary | None = None
    """None if the models classify the diagnosis."""
    models: list[ModelSummary]
    metrics: list[Row]
    baselines: Baselines | None = None
    comparisons: list[Row] = field(default_factory=list)
    contrasts: list[Contrast] = field(default_factory=list)
    other_groups: list[OtherGroup] = field(default_factory=list)
    learning_curve: LearningCurveSummary | None = None
    subgroups: list[Row]
    confound_associations: list[ConfoundAssociations] = field(metadata={"json_key": "evidence"})
    unused_variables: list[UnusedVariable] = field(default_factory=list)
    correlations: list[Row] = field(default_factory=list)
    reference: ReferenceSummary | None = None
    validation: Validation | None = None
    permutations: Permutations | None = None
    motion: MotionSummary | None = None
    explanation: ExplanationSummary | None = None
    appendices: list[AppendixSummary] = field(default_factory=list)
    application: ApplicationSummary | None = None
    methods: list[str] = field(default_factory=list)

    @property
    def primary_metric(self) -> str:
        """The column of `metrics` that the verdict is based on."""
        return (ContinuousTarget if self.target else BinaryTarget).primary_metric

    @property
    def chance(self) -> float:
        """The value of `primary_metric` for random predictions."""
        return (ContinuousTarget if self.target else BinaryTarget).chance

    @property
    def metric_name(self) -> str:
        """The name of `primary_metric` in a sentence."""
        return "r" if self.target else "AUC"

    @property
    def outcome(self) -> str:
        """The name of the predicted variable in a sentence."""
        return self.target.name if self.target else "the diagnosis"

    @property
    def is_validated(self) -> bool:
        """Whether the scores could be compared with both classes, or with a continuous target."""
        return any(self.target or 0 < row["n_cases"] < row["n"] for row in self.metrics[:1])

    def to_json(self) -> bytes:
        """Serialise the summary, with null for NaN."""
        content = msgspec.json.encode(_to_json_value(self), enc_hook=lambda scalar: scalar.item())
        return msgspec.json.format(content)


def _to_json_value(value: object) -> object:
    """Convert dataclasses to dicts by JSON key: msgspec cannot rename a dataclass's fields."""
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    if not is_dataclass(value):
        return value
    return {
        spec.metadata.get("json_key", spec.name): _to_json_value(getattr(value, spec.name))
        for spec in fields(value)
    }
