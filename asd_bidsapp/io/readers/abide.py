"""Read ABIDE I in the Preprocessed Connectomes Project's or nilearn's layout, and download it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from asd_bidsapp.atlases.regions import (
    create_regions_from_names,
    get_packaged_regions,
    load_packaged_table,
)
from asd_bidsapp.atlases.registry import FSL_TEMPLATE, find_atlas_entry
from asd_bidsapp.errors import DataError, MissingInputError, OutputError, UsageError
from asd_bidsapp.io.bids import Dataset
from asd_bidsapp.io.derivatives.sidecar import (
    Denoising,
    RunRecord,
    get_abide_denoising_identity,
    get_abide_repetition_time,
)
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.readers.common import read_numeric_table, set_volume_counts
from asd_bidsapp.io.runs import BoldImage, ImageRun, PrecomputedTimeSeries, Run
from asd_bidsapp.io.strategies import ABIDE_CPAC_STRATEGIES, get_abide_cpac_denoising
from asd_bidsapp.utils.filesystem import (
    create_temporary_directory,
    find_first_existing,
    path_exists,
    read_bytes_or_empty,
    write_file,
)
from asd_bidsapp.utils.numbers import require_numbers
from asd_bidsapp.utils.tables import read_table

ABIDE_PHENOTYPES_FILE = "Phenotypic_V1_0b_preprocessed1.csv"
NILEARN_DIRECTORY = "ABIDE_pcp"
PIPELINES = {"cpac": "C-PAC", "ccs": "CCS", "dparsf": "DPARSF", "niak": "NIAK"}
STRATEGIES = tuple(ABIDE_CPAC_STRATEGIES)
FILE_NAME_PATTERN = re.compile(
    r"\w+_(?P<sub>\d{7})_(?:rois_(?P<atlas>[a-z0-9]+)\.1D|func_preproc\.nii\.gz)"
)


def find_abide_phenotypes(bids_dir: Path) -> Path | None:
    """Return the path of ABIDE's phenotype table, or None if it is absent.

    `bids_dir` is nilearn's data directory, `ABIDE_pcp`, or a subdirectory of `ABIDE_pcp`.
    """
    subdirectory_names = {*PIPELINES, *STRATEGIES, "Outputs"}
    ancestors = [
        path.parent for path in (bids_dir, *bids_dir.parents[:3]) if path.name in subdirectory_names
    ]
    directories = bids_dir, bids_dir / NILEARN_DIRECTORY, *ancestors
    return find_first_existing(*(directory / ABIDE_PHENOTYPES_FILE for directory in directories))


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` contains ABIDE's time series or images."""
    return any(_iterate_run_files(directory))


def find_runs(dataset: Dataset, selection: Selection) -> list[Run]:
    """Return one run for each time series file or image of the selected subjects."""
    input_directory = dataset.directory
    mean_fd_by_subject = _read_mean_fd(find_abide_phenotypes(input_directory))
    runs: list[Run] = []
    files = sorted(_iterate_run_files(input_directory), key=lambda file: file[0])
    selection = selection.resolve_subjects(match["sub"] for _, match, _, _ in files)
    for path, match, pipeline, strategy in files:
        entities = {"sub": match["sub"], "task": "rest"}
        if not selection.matches(entities):
            continue
        denoising = _get_denoising(pipeline, strategy)
        methods_text = _format_methods_text(pipeline, strategy)
        mean_fd = mean_fd_by_subject.get(int(match["sub"]))
        repetition_time = get_abide_repetition_time([path.name])
        if not match["atlas"]:
            mask = find_first_existing(
                path.with_name(path.name.replace("func_preproc", "func_mask"))
            )
            image = BoldImage(
                path=path,
                variant={"space": FSL_TEMPLATE},
                mask=mask,
                repetition_time=repetition_time,
            )
            runs.append(
                ImageRun(
                    entities=entities,
                    images=(image,),
                    methods_text=methods_text,
                    denoising=denoising,
                    mean_fd=mean_fd,
                )
            )
            continue
        entry = find_atlas_entry(match["atlas"])
        atlas = entry.name if entry else match["atlas"].upper()
        record = RunRecord(
            entities=entities,
            regions=get_packaged_regions(atlas)
            or create_regions_from_names(atlas, f"abide-pcp:{atlas}"),
            denoising=denoising,
            settings={},
            methods=methods_text,
            repetition_time=repetition_time,
            mean_fd=mean_fd,
        )
        runs.append(
            PrecomputedTimeSeries(record=record, sources=(path,), read=partial(_read_run, path))
        )
    return runs


def _iterate_run_files(input_directory: Path) -> Iterator[tuple[Path, re.Match[str], str, str]]:
    """Yield the path, `FILE_NAME_PATTERN` match, pipeline and strategy of each run file."""
    directories = [input_directory, *(input_directory / strategy for strategy in STRATEGIES)]
    for base in (input_directory, input_directory / NILEARN_DIRECTORY, input_directory / "Outputs"):
        directories += [
            base / pipeline / strategy for pipeline in PIPELINES for strategy in STRATEGIES
        ]
    for directory in filter(Path.is_dir, directories):
        if directory.name not in STRATEGIES or directory.parent.name not in PIPELINES:
            continue
        # The project's download script creates a subdirectory for each derivative.
        for pattern in ("*", "rois_*/*", "func_preproc/*"):
            for path in directory.glob(pattern):
                if match := FILE_NAME_PATTERN.fullmatch(path.name):
                    yield path, match, directory.parent.name, directory.name


def _read_mean_fd(phenotypes_path: Path | None) -> dict[int, float]:
    """Return the mean framewise displacement, in mm, by subject ID."""
    if phenotypes_path is None:
        return {}
    phenotypes = read_table(phenotypes_path, ["SUB_ID"])
    if "func_mean_fd" not in phenotypes:
        return {}
    phenotypes = phenotypes.dropna(subset=["SUB_ID", "func_mean_fd"])
    subject_ids, mean_fd = (
        require_numbers(phenotypes[name], lambda line: f"{phenotypes_path}, line {line}")
        for name in ("SUB_ID", "func_mean_fd")
    )
    return dict(zip(subject_ids.astype(int), mean_fd, strict=True))


def _get_denoising(pipeline: str, strategy: str) -> Denoising:
    if pipeline == "cpac":
        return get_abide_cpac_denoising(strategy)
    return Denoising(
        name=f"{pipeline}_{strategy}", identity=get_abide_denoising_identity(pipeline, strategy)
    )


def _format_methods_text(pipeline: str, strategy: str) -> str:
    regressors = ": 24 motion terms, five CompCor components, and linear and quadratic trends"
    return (
        "The data are ABIDE I (Di Martino et al. 2014, Molecular Psychiatry 19:659; CC BY-NC-SA), "
        "as released by the Preprocessed Connectomes Project (Craddock et al. 2013, Frontiers in "
        f"Neuroinformatics). They had been preprocessed with {PIPELINES[pipeline]} and cleaned of "
        f"nuisance signals{regressors if pipeline == 'cpac' else ''}, "
        f"{'with' if strategy.endswith('_global') else 'without'} global signal regression and "
        f"{'with' if strategy.startswith('filt') else 'without'} a 0.01 to 0.1 Hz band-pass filter."
    )


def _read_run(path: Path, record: RunRecord) -> tuple[RunRecord, np.ndarray]:
    header, values = read_numeric_table(path)
    if not all(re.fullmatch(r"#\s*\d+", name) for name in header):
        raise DataError(f"{path} does not start with region labels, such as #1. Download it again.")
    labels = [int(name[1:]) for name in header]
    record = set_volume_counts(record, len(values))
    atlas = record.regions.atlas
    if not record.regions.names:
        regions = create_regions_from_names(atlas, record.regions.identity, labels)
        return replace(record, regions=regions), values

    indices = load_packaged_table(atlas).index.get_indexer(labels)
    # One unknown label is tolerated, as an artefact of how the project resampled its atlases.
    if (indices < 0).sum() > 1 or len(set(labels)) < len(labels):
        raise DataError(f"The labels in {path} do not match atlas {atlas}. Download it again.")
    time_series = np.full((len(values), len(record.regions.names)), np.nan)
    time_series[:, indices[indices >= 0]] = values[:, indices >= 0]
    unknown_labels = [label for label, index in zip(labels, indices, strict=True) if index < 0]
    warnings = tuple(
        f"Label {label} is no region of {atlas}, and was left out." for label in unknown_labels
    )
    return replace(record, warnings=warnings), time_series


ATLASES = ("cc200", "cc400", "aal", "ho", "dosenbach160", "ez", "tt")
DERIVATIVES = (*(f"rois_{atlas}" for atlas in ATLASES), "func_preproc", "func_mask")
RECOMMENDED_DERIVATIVES = {
    "filt_global": ["rois_cc200"],
    "filt_noglobal": ["rois_cc200"],
    "nofilt_noglobal": ["rois_ho"],
}


def download_abide(
    data_directory: Path,
    derivatives_by_strategy: Mapping[str, Sequence[str]],
    pipeline: str,
    *,
    quality_checked: bool,
    n_subjects: int | None,
    url: str | None,
) -> Path:
    """Download the derivatives of each strategy, and return the directory to use as `bids_dir`.

    The keyword arguments are those of `nilearn.datasets.fetch_abide_pcp`.
    """
    from nilearn.datasets import fetch_abide_pcp  # slow to import

    _validate_choices("--pipeline", [pipeline], PIPELINES)
    _validate_choices("--strategy", derivatives_by_strategy, STRATEGIES)
    for derivatives in derivatives_by_strategy.values():
        _validate_choices("--derivatives", derivatives, DERIVATIVES)
    with create_temporary_directory(data_directory):  # also checks that the directory is writable
        try:
            for strategy, derivatives in derivatives_by_strategy.items():
                fetch_abide_pcp(
                    data_dir=str(data_directory),
                    n_subjects=n_subjects,
                    pipeline=pipeline,
                    band_pass_filtering=strategy.startswith("filt"),
                    global_signal_regression=strategy.endswith("_global"),
                    derivatives=list(derivatives),
                    quality_checked=quality_checked,
                    url=url,
                )
        except (OSError, ValueError) as error:
            raise MissingInputError(
                f"The download into {data_directory} failed ({type(error).__name__}). Check the "
                "network and the free disk space, and run the same command to continue."
            ) from error
    return data_directory / NILEARN_DIRECTORY


def copy_phenotypes(download_directory: Path, output_directory: Path) -> None:
    """Copy ABIDE's phenotypes to `sourcedata`, so that `--reference` needs no other file.

    Raises
    ------
    OutputError
        If the destination exists and has different content.
    """
    destination = output_directory / "sourcedata" / ABIDE_PHENOTYPES_FILE
    content = (download_directory / ABIDE_PHENOTYPES_FILE).read_bytes()
    if not path_exists(destination):
        write_file(destination, content)
    elif read_bytes_or_empty(destination) != content:
        raise OutputError(
            f"{destination} differs from the downloaded table, and was not overwritten. "
            "Move it, or choose another directory with --out."
        )


def _validate_choices(option: str, values: Iterable[str], choices: Collection[str]) -> None:
    for value in values:
        if value not in choices:
            raise UsageError(f"ABIDE has no {option} '{value}'. Choose from {', '.join(choices)}.")
