"""Every option, with its type, default and validation, as frozen values.

The command and the Python interface build the same values. `--help` imports this module, so it
imports nothing heavy.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.timeseries import MIN_VOLUMES

Mode = Literal["cross-validation", "--reference", "--apply-model", "--quality-only"]

_JOB_OPTIONS = {
    *("bids_dir", "output_dir", "analysis_label", "atlas_dir", "work_dir"),
    *("nprocs", "mem_mb", "no_cache", "dry_run"),
}
_COHORT_OPTIONS = {
    *("participant_label", "session_label", "task_id", "bids_filter_file"),
    *("atlases", "denoise_strategy", "where", "exclude", "max_mean_fd", "window_length"),
    *("phenotypes", "sheet", "case_label", "control_label", "case_name", "control_name"),
    *("id_column", "diagnosis_column", "site_column", "scanner_column", "age_column"),
    *("sex_column", "session_column", "motion_column"),
}
_STATISTICS_OPTIONS = {"group_column", "covariates", "correlate", "random_seed"}
_TRAINING_OPTIONS = {
    *("models", "connectivity", "threshold", "schedule", "device", "gpu_speedups", "use_plugin"),
    *("schemes", "folds", "repeats", "fold_column", "permutations", "learning_curve"),
}
_REFERENCE_OPTIONS = {"reference", "reference_phenotypes", "allow_mismatch"}
_ANALYSIS_OPTIONS = _JOB_OPTIONS | _COHORT_OPTIONS | _STATISTICS_OPTIONS

SUPPORTED_OPTIONS: dict[Mode, set[str]] = {
    "cross-validation": _ANALYSIS_OPTIONS | _TRAINING_OPTIONS | {"regress_out", "target_column"},
    "--reference": _ANALYSIS_OPTIONS | _TRAINING_OPTIONS | _REFERENCE_OPTIONS,
    "--apply-model": _ANALYSIS_OPTIONS | {"apply_model", "allow_mismatch", "target_column"},
    "--quality-only": _JOB_OPTIONS | _COHORT_OPTIONS | {"quality_only"},
}
"""The options that take effect in each mode. A new option is rejected until it is added here."""

_UNSUPPORTED_OPTION_HINTS = {
    ("--reference", "regress_out"): "The reference has different phenotypes. Use --covariates.",
    ("--reference", "target_column"): "A reference study supplies only diagnoses. Omit either.",
}


def select_mode(options: Mapping[str, object]) -> Mode:
    """Return the group-level mode that `options` select."""
    if options.get("quality_only"):
        return "--quality-only"
    if options.get("apply_model"):
        return "--apply-model"
    return "--reference" if options.get("reference") else "cross-validation"


def check_mode_options(mode: Mode, options: Mapping[str, object]) -> None:
    """Raise `UsageError` if one of `options`, by keyword name, is set and unsupported in `mode`."""
    for name, value in options.items():
        is_unset = value is None or value is False or value == ()
        allows_cpu = name == "device" and value in ("auto", "cpu")  # every mode runs on a CPU
        if is_unset or allows_cpu or name in SUPPORTED_OPTIONS[mode]:
            continue
        flag = f"--{name.replace('_', '-')}"
        if mode == "cross-validation":
            modes = [other for other, supported in SUPPORTED_OPTIONS.items() if name in supported]
            raise UsageError(f"{flag} needs {' or '.join(modes) or 'another analysis level'}.")
        hint = _UNSUPPORTED_OPTION_HINTS.get((mode, name), "Omit it, or run a separate analysis.")
        raise UsageError(f"{flag} has no effect with {mode}. {hint}")


@dataclass(frozen=True, kw_only=True)
class KeywordOptions:
    """Base class of option sets whose fields are named after the command-line options."""

    @classmethod
    def from_keywords(cls, **keyword_arguments: Any) -> Self:
        """Create the options from keyword arguments.

        None selects the default. A string is accepted for a path, and a single value for a tuple.

        Raises
        ------
        TypeError
            If a keyword is not the name of a field.
        """
        field_types = {option.name: option.type for option in fields(cls)}
        for name in keyword_arguments.keys() - field_types.keys():
            suggestions = get_close_matches(name, field_types, 1)
            hint = f" Do you mean '{suggestions[0]}'?" if suggestions else ""
            raise TypeError(f"Unknown option '{name}'.{hint}")
        values = {
            name: _convert_option_value(value, field_types[name])
            for name, value in keyword_arguments.items()
            if value is not None
        }
        return cls(**values)


def _convert_option_value(value: Any, field_type: object) -> Any:
    if field_type == Path | None:
        return Path(value)
    if field_type in (tuple[str, ...], tuple[Path, ...]):
        is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(map(get_args(field_type)[0], value if is_sequence else [value]))
    return value


COLUMN_ALIASES = {
    "id": (
        *("participant_id", "subject_id", "sub_id", "subj_id", "src_subject_id"),
        *("participant", "subject", "subj", "sub", "id"),
    ),
    "diagnosis": (
        *("diagnosis", "dx_group", "dx", "diagnostic_group", "diagnosis_group", "diag"),
        *("group", "research_group", "condition", "cohort", "status", "asd", "autism"),
    ),
    "site": (
        *("site", "site_id", "site_name", "scan_site", "centre", "center", "institution"),
        *("redcap_data_access_group", "data_access_group"),
    ),
    "scanner": (
        *("scanner", "scanner_id", "scanner_serial_number", "device_serial_number"),
        *("scanner_name", "scanner_model", "scanner_type"),
    ),
    "age": ("age", "age_at_scan", "age_years", "age_in_years", "age_yrs", "interview_age"),
    "sex": ("sex", "gender"),
    "session": ("session_id", "session", "ses"),
    "group": ("family_id", "fid"),
}
"""The recognised names of the phenotype column for each role, in order of preference.

Matching ignores case, spaces and punctuation. Other columns reach a model only through an option.
"""

_FILTER_OPTIONS = (
    "participant_label",
    "session_label",
    "task_id",
    "bids_filter_file",
    "max_mean_fd",
)


@dataclass(frozen=True, kw_only=True)
class PhenotypeOptions(KeywordOptions):
    """The options that locate and describe the phenotype table. All are optional."""

    bids_dir: Path | None = None
    phenotypes: Path | None = None
    sheet: str | None = None
    id_column: str | None = None
    diagnosis_column: str | None = None
    site_column: str | None = None
    scanner_column: str | None = None
    age_column: str | None = None
    sex_column: str | None = None
    session_column: str | None = None
    group_column: str | None = None
    target_column: str | None = None
    case_label: tuple[str, ...] = ()
    control_label: tuple[str, ...] = ()
    case_name: str | None = None
    control_name: str | None = None

    def get_column_option(self, role: str) -> str | None:
        """Return the value of the option `<role>_column`, for a key of `COLUMN_ALIASES`."""
        return getattr(self, f"{role}_column")

    def list_column_options(self) -> list[str]:
        """Return the values of the `<role>_column` options that are set."""
        return list(filter(None, map(self.get_column_option, COLUMN_ALIASES)))

    def get_candidate_columns(self, role: str) -> Sequence[str]:
        """Return the column names to try for `role`: the specified one, or else its aliases."""
        return [name] if (name := self.get_column_option(role)) else COLUMN_ALIASES[role]


@dataclass(frozen=True, kw_only=True)
class StudyOptions(PhenotypeOptions):
    """The options that define the cohort, its views and its variables.

    `max_mean_fd` is in mm, and `window_length` in volumes.
    """

    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    task_id: tuple[str, ...] = ()
    bids_filter_file: Path | None = None
    atlases: tuple[str, ...] = ()
    denoise_strategy: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    exclude: tuple[Path, ...] = ()
    motion_column: str | None = None
    covariates: tuple[str, ...] = ()
    regress_out: tuple[str, ...] = ()
    correlate: tuple[str, ...] = ()
    fold_column: str | None = None
    max_mean_fd: float | None = None
    window_length: int | None = None
    reference: Path | None = None
    reference_phenotypes: Path | None = None
    allow_mismatch: bool = False
    no_cache: bool = False
    nprocs: int | None = None

    def __post_init__(self) -> None:
        if self.min_volumes < MIN_VOLUMES:
            raise UsageError(
                f"window_length={self.window_length} is too short. "
                f"Use {MIN_VOLUMES} volumes or more."
            )
        if self.correlate and self.target_column:
            raise UsageError(
                "--correlate has no effect with --target-column, because it applies to the cases "
                "of a classification. Pass the column to --covariates, or omit it."
            )

    @cached_property
    def selection(self) -> Selection:
        """The entity filters from the label options and `bids_filter_file`."""
        return Selection.from_options(
            self.participant_label, self.session_label, self.task_id, self.bids_filter_file
        )

    @property
    def input_files(self) -> list[Path]:
        """The input files that the options name."""
        files = self.phenotypes, self.bids_filter_file, *self.exclude, self.reference_phenotypes
        return list(filter(None, files))

    @property
    def variables_by_option(self) -> dict[str, Sequence[str]]:
        """The phenotype columns that the options name, by command-line flag."""
        return {
            "--covariates": self.covariates,
            "--regress-out": self.regress_out,
            "--correlate": self.correlate,
            "--fold-column": [self.fold_column] if self.fold_column else [],
        }

    @property
    def min_volumes(self) -> int:
        """The minimum number of retained volumes in a usable run."""
        return self.window_length or MIN_VOLUMES

    @property
    def worker_count(self) -> int:
        """The number of threads: `nprocs`, or by default the number of available CPUs."""
        from joblib import cpu_count

        return self.nprocs or cpu_count()

    def check_training_options(self) -> None:
        """Raise `UsageError` if an option has no effect when models are trained on the study."""
        check_mode_options("--reference" if self.reference else "cross-validation", asdict(self))

    def restrict(self, **keyword_arguments: object) -> Self:
        """Return a copy with the options in `keyword_arguments`, without relaxing any filter.

        `where` and `exclude` are appended to the current values. Other options are replaced.

        Raises
        ------
        UsageError
            If a new filter could readmit a subject that the current one excludes.
        """
        overrides = self.from_keywords(**keyword_arguments)
        updated = replace(self, **{name: getattr(overrides, name) for name in keyword_arguments})
        for name in _FILTER_OPTIONS:
            old_filter, new_filter = getattr(self, name), getattr(updated, name)
            if not _is_at_least_as_strict(new_filter, old_filter):
                raise UsageError(
                    f"{name}={new_filter} could readmit participants that the study excluded with "
                    f"{name}={old_filter}. Call load_study again with the new value."
                )
        return replace(
            updated,
            where=tuple(dict.fromkeys(self.where + updated.where)),
            exclude=tuple(dict.fromkeys(self.exclude + updated.exclude)),
        )

    def to_settings(self) -> dict[str, object]:
        """Return the options for `settings.json`, where a single `exclude` path is not a list."""
        exclude = self.exclude if len(self.exclude) > 1 else next(iter(self.exclude), None)
        return asdict(self) | {"exclude": exclude}


def _is_at_least_as_strict(new_filter: Any, old_filter: Any) -> bool:
    if old_filter in (None, ()) or new_filter == old_filter:
        return True
    if isinstance(old_filter, tuple):
        return bool(new_filter) and set(new_filter) <= set(old_filter)
    return isinstance(new_filter, int | float) and new_filter < old_filter


DEFAULT_MODELS = ("dae", "ridge", "confounds")
DEFAULT_FOLDS = 10
DEFAULT_PERMUTATIONS = 1000
SCHEMES = ("kfold", "site")
SCHEDULES = ("fast", "paper")
PLAN_OPTION_RANGES = {"folds": (2, 10_000), "repeats": (1, 100), "permutations": (0, 10_000)}
"""The inclusive range of each integer option of `PlanOptions`."""


@dataclass(frozen=True, kw_only=True)
class PlanOptions(KeywordOptions):
    """The options of the features, the training schedule, the splits and the refits."""

    connectivity: tuple[str, ...] = ()
    threshold: tuple[str, ...] = ()
    schedule: str = "fast"
    schemes: tuple[str, ...] = ()
    folds: int | None = None
    repeats: int | None = None
    permutations: int | None = None
    learning_curve: bool = False
    random_seed: int = 0

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in PLAN_OPTION_RANGES.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                raise UsageError(f"{name}={value} must be from {minimum} to {maximum:,}.")
        _check_choices("schemes", self.schemes, SCHEMES)
        _check_choices("schedule", (self.schedule,), SCHEDULES)


def _check_choices(option_name: str, values: tuple[str, ...], choices: tuple[str, ...]) -> None:
    for value in values:
        if value not in choices:
            raise UsageError(f"{option_name}: '{value}' is not one of {', '.join(choices)}.")


@dataclass(frozen=True, kw_only=True)
class GroupSettings:
    """The options of the group level: those of the study and the plan, the mode and resources."""

    output_dir: Path
    study: StudyOptions
    plan: PlanOptions
    models: tuple[str, ...] = DEFAULT_MODELS
    device: str = "auto"
    gpu_speedups: tuple[str, ...] = ()
    use_plugin: Path | None = None
    mem_mb: int | None = None
    work_dir: Path | None = None
    analysis_label: str | None = None
    apply_model: Path | None = None
    quality_only: bool = False
    dry_run: bool = False
    atlas_dir: Path | None = None

    @property
    def label(self) -> str:
        """The name of the analysis directory: `analysis_label`, or the default of the mode."""
        if self.analysis_label:
            return self.analysis_label
        if self.quality_only:
            return "quality"
        return "applied" if self.apply_model else "main"


@dataclass(frozen=True, kw_only=True)
class ParticipantSettings:
    """The options of the participant level, named after their `argparse` destinations.

    `selection` combines the subject, session and task labels with `--bids-filter-file`.
    `repetition_time` and `min_time` are in seconds, `band_pass` in Hz and `fd_thresh` in mm.
    """

    bids_dir: Path
    output_dir: Path
    selection: Selection = field(default_factory=Selection)
    atlases: tuple[str, ...] = ()
    atlas_dir: Path | None = None
    strategies: tuple[str, ...] = ()
    nprocs: int = 1
    mem_mb: int | None = None
    work_dir: Path | None = None
    input_type: str | None = None
    derivatives: Path | None = None
    file_pattern: str | None = None
    repetition_time: float | None = None
    regions_in: str | None = None
    space: str | None = None
    band_pass: tuple[float, ...] | None = None
    fd_thresh: float | None = None
    dummy_scans: int | None = None
    min_time: float = 120.0
    min_coverage: float = 0.5
    use_plugin: Path | None = None
    overwrite: bool = False
    dry_run: bool = False


ATLAS_LEARNING_METHODS = {
    "canica": ("CanICA", "Varoquaux et al. 2010, NeuroImage 51:288"),
    "dictionary": (
        "DictLearning",
        "Mensch et al. 2016, International Symposium on Biomedical Imaging",
    ),
}
"""The name of nilearn's estimator, and its citation, for each `learn-atlas --method`."""


@dataclass(frozen=True, kw_only=True)
class AtlasLearningSettings:
    """The options of `asd-bidsapp-tools learn-atlas`."""

    bids_dir: Path
    atlas: Path
    selection: Selection = field(default_factory=Selection)
    space: str | None = None
    strategy: str = "simple"
    method: str = "canica"
    components: int = 40
    random_seed: int = 0
