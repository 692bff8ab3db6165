"""The names and paths of all output files."""

import re
from collections.abc import Mapping
from pathlib import Path

from asd_bidsapp.utils.entities import parse_entity_pairs

# Relative to the output directory.
DATASET_DESCRIPTION_FILE = "dataset_description.json"
BIDSIGNORE_FILE = ".bidsignore"
CITATION_FILE = "logs/CITATION.md"
README_FILE = "README.md"
CACHE_DIRECTORY = ".cache"
FINGERPRINTS_DIRECTORY = ".fingerprints"
BIDSIGNORE_PATTERNS = ("*_timeseries.*", "*_relmat.*", "*.html", "figures", "group", "logs")

# Relative to the directory of a group analysis, or of one of its models.
REPORT_FILE = "report.html"
PARTICIPANTS_REPORT_FILE = "participants.html"
RESULTS_FILE = "results.json"
SETTINGS_FILE = "settings.json"
BIBTEX_FILE = "citations.bib"
LOG_FILE = "log.txt"
REGION_MAP_FILE = "regions.nii.gz"
MANIFEST_FILE = "files.json"
FINGERPRINTS_FILE = "fingerprints.safetensors"
MODEL_DESCRIPTION_FILE = "model.json"
MODEL_WEIGHTS_FILE = "weights.safetensors"
MODEL_CARD_FILE = "README.md"
TABLE_NAMES = (
    *("cohort", "predictions", "metrics", "comparisons", "subgroups", "edges"),
    *("runs", "networks", "regions", "correlations", "qcfc"),
    *("other_groups", "other_predictions", "learning_curve"),
    *("yin_table1", "yin_table2", "yin_table3"),
)
FIGURE_NAMES = (
    *("roc", "calibration", "sites", "models", "pipelines", "permutations", "probabilities"),
    *("training", "qcfc", "systems", "brain", "removal", "chords", "flow", "regions"),
    *("other_groups", "learning_curve", "predictions"),
)
FIGURE_FORMATS = ("svg", "pdf", "png")


def to_bids_label(name: str) -> str:
    """Return `name` as a BIDS label: `simple+gsr` becomes `simplegsr`."""
    return re.sub(r"[^A-Za-z0-9]", "", name)


def format_run_name(entities: Mapping[str, str]) -> str:
    """Join `entities` in their order, as in `sub-01_task-rest`."""
    return "_".join(f"{entity}-{value}" for entity, value in entities.items())


def get_file_entities(path: Path) -> dict[str, str]:
    """Return the entities that precede the suffix of a BIDS file name, in their order."""
    return dict(parse_entity_pairs(path.name.rpartition("_")[0]))


def get_output_run_entities(path: Path) -> dict[str, str]:
    """Return the entities of an output time series file that identify its run."""
    return {
        key: value for key, value in get_file_entities(path).items() if key not in ("atlas", "desc")
    }


def _build_run_path(output_directory: Path, entities: Mapping[str, str], name_suffix: str) -> Path:
    directories = [f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities]
    return output_directory.joinpath(
        *directories, "func", f"{format_run_name(entities)}_{name_suffix}"
    )


def get_time_series_path(
    output_directory: Path, entities: Mapping[str, str], atlas: str, strategy: str
) -> Path:
    """Return the path of a run's time series table."""
    name_suffix = f"atlas-{to_bids_label(atlas)}_desc-{to_bids_label(strategy)}_timeseries.tsv"
    return _build_run_path(output_directory, entities, name_suffix)


def get_relmat_path(
    output_directory: Path, entities: Mapping[str, str], atlas: str, strategy: str
) -> Path:
    """Return the path of a run's correlation matrix."""
    name_suffix = (
        f"atlas-{to_bids_label(atlas)}_meas-pearson_desc-{to_bids_label(strategy)}_relmat.tsv"
    )
    return _build_run_path(output_directory, entities, name_suffix)


def get_sidecar_path(table_path: Path) -> Path:
    """Return the path of a table's JSON sidecar."""
    return table_path.with_suffix(".json")


def find_time_series_sidecars(output_directory: Path, subject: str = "*") -> list[Path]:
    """Return the sorted time series sidecars of `subject`, or of all subjects by default."""
    pattern = "func/sub-*_atlas-*_desc-*_timeseries.json"
    return sorted(
        [
            *output_directory.glob(f"sub-{subject}/{pattern}"),
            *output_directory.glob(f"sub-{subject}/ses-*/{pattern}"),
        ]
    )


def get_run_figure_path(time_series_path: Path, figure_name: str) -> Path:
    """Return the path of a figure of the time series at `time_series_path`."""
    prefix = time_series_path.stem.removesuffix("timeseries")
    return time_series_path.parents[1] / "figures" / f"{prefix}{figure_name}.svg"


def list_subjects(directory: Path) -> set[str]:
    """Return the labels of the `sub-*` subdirectories of `directory`."""
    return {path.name.removeprefix("sub-") for path in directory.glob("sub-*/")}


def get_subject_report_path(output_directory: Path, subject: str) -> Path:
    """Return the path of a subject's HTML report."""
    return output_directory / f"sub-{subject}.html"


def get_analysis_directory(output_directory: Path, analysis_label: str) -> Path:
    """Return the directory of a group analysis."""
    return output_directory / "group" / analysis_label


def get_table_paths(name: str) -> tuple[Path, Path]:
    """Return the paths of a table and its sidecar, relative to the analysis directory."""
    return Path(f"{name}.tsv"), Path(f"{name}.json")


def get_figure_path(name: str, file_format: str = "svg") -> Path:
    """Return the path of a figure, relative to the analysis directory."""
    return Path("figures", f"{name}.{file_format}")


def get_model_directory(name: str) -> Path:
    """Return the directory of a saved model, relative to the analysis directory."""
    return Path("models", name)


def list_model_files(name: str) -> list[Path]:
    """Return the files of a saved model, relative to the analysis directory."""
    return [
        get_model_directory(name) / file
        for file in (MODEL_DESCRIPTION_FILE, MODEL_WEIGHTS_FILE, MODEL_CARD_FILE)
    ]


def list_analysis_files() -> list[Path]:
    """Return the relative paths of all files that an analysis may write, except its models."""
    table_paths = [path for name in TABLE_NAMES for path in get_table_paths(name)]
    figure_paths = [
        get_figure_path(name, extension) for name in FIGURE_NAMES for extension in FIGURE_FORMATS
    ]
    file_names = REPORT_FILE, RESULTS_FILE, SETTINGS_FILE, BIBTEX_FILE, LOG_FILE, REGION_MAP_FILE
    return [*map(Path, file_names), Path(PARTICIPANTS_REPORT_FILE), *table_paths, *figure_paths]
