"""Time the group level on two cores, as subprocesses, including the reports.

    python -m benchmarks.group SHARED SCRATCH [PART ...]

SHARED contains `abide/unpack.py`. The inputs are created in SCRATCH, and reused by later runs.
Each job starts with an empty cache, unless its name mentions the cache.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from asd_bidsapp.io.derivatives.paths import (
    CACHE_DIRECTORY,
    find_time_series_sidecars,
    get_analysis_directory,
)
from asd_bidsapp.io.derivatives.sidecar import read_record
from asd_bidsapp.io.derivatives.timeseries import read_time_series, write_run
from benchmarks import nilearn_tangent
from benchmarks.reproduce.abide import SEED
from benchmarks.utils import APP, measure_command, print_table

ABIDE_DERIVATIVES = ["filt_global-cc200", "filt_noglobal-cc200", "more/cpac-nofilt_noglobal-ho"]
KFOLD_OPTIONS = "--schemes", "kfold"
ABIDE_SUBJECT_COUNT = 1035


def prepare_abide(data_directory, scratch_directory, derivatives=ABIDE_DERIVATIVES):
    if not (scratch_directory / "out" / "group").exists():
        measure_command(
            sys.executable,
            data_directory / "abide" / "unpack.py",
            scratch_directory / "pcp",
            *derivatives,
        )
        measure_command(APP, scratch_directory / "pcp", scratch_directory / "out", "participant")


def measure_group_level(
    scratch_directory,
    *options,
    input_name="pcp",
    output_name="out",
    use_cache=False,
    device="cpu",
    core_count=2,
):
    if not use_cache:
        shutil.rmtree(scratch_directory / output_name / CACHE_DIRECTORY, ignore_errors=True)
    directories = scratch_directory / input_name, scratch_directory / output_name
    return measure_command(
        APP, *directories, "group", "--device", device, *options, core_count=core_count
    )


def format_scores(analysis_directory):
    metrics = pd.read_csv(analysis_directory / "metrics.tsv", sep="\t").iloc[0]
    return f"accuracy {metrics['accuracy']:.3f}, AUC {metrics['auc']:.3f}"


def format_row(job_name, measurement, result="", target=""):
    return job_name, f"{measurement.seconds:.1f}", f"{measurement.peak_mb:,}", result, target


def find_phenotypes_file(scratch_directory):
    return next((scratch_directory / "pcp").glob("Phenotypic*.csv"))


def select_small_study(scratch_directory):
    """Return the labels of 80 NYU subjects. The app excludes them from a reference study."""
    site_table = pd.read_csv(find_phenotypes_file(scratch_directory)).query(
        "SITE_ID == 'NYU' and FILE_ID != 'no_filename'"
    )
    return site_table.groupby("DX_GROUP").head(40)["SUB_ID"].astype(str).tolist()


def compare_with_nilearn(scratch_directory):
    analysis_directory, jobs = get_analysis_directory(scratch_directory / "out", "main"), []
    for model in ("dae", "ridge"):
        measurement = measure_group_level(
            scratch_directory, "--models", model, *KFOLD_OPTIONS, "--random-seed", SEED
        )
        job_name = f"ABIDE, `--models {model} --schemes kfold`"
        jobs.append((job_name, measurement, f"; {format_scores(analysis_directory)}", "10 times"))
    script = nilearn_tangent.__file__
    baseline = measure_command(
        sys.executable, script, scratch_directory / "out", analysis_directory / "predictions.tsv"
    )
    yield format_row("nilearn's tangent pipeline: ten folds of ABIDE", baseline, baseline.output)

    measurement = measure_group_level(scratch_directory)
    jobs.append(("ABIDE, default options", measurement, "", "4 times, in 1,500 MB"))
    measurement = measure_group_level(scratch_directory, "--analysis-label", "warm", use_cache=True)
    jobs.append(("The same, from the cache", measurement, "", ""))

    options = "--participant-label", *select_small_study(scratch_directory)
    options += "--denoise-strategy", "filt_global", "--analysis-label", "small-study"
    measurement = measure_group_level(scratch_directory, *options)
    jobs.append(("80 subjects, default options", measurement, "", "10 times"))
    options += "--reference", scratch_directory / "out"
    options += "--reference-phenotypes", find_phenotypes_file(scratch_directory)
    measurement = measure_group_level(scratch_directory, *options)
    jobs.append(("The same, with ABIDE as its reference", measurement, "", "2 times"))

    for job_name, measurement, score_text, target in jobs:
        yield format_row(
            job_name,
            measurement,
            f"{baseline.seconds / measurement.seconds:.1f} times faster{score_text}",
            target,
        )


def time_yin_model(scratch_directory):
    measurement = measure_group_level(
        scratch_directory, "--models", "yin", *KFOLD_OPTIONS, "--analysis-label", "yin"
    )
    yield format_row("ABIDE, `--models yin --schemes kfold`", measurement)


def measure_scaling(scratch_directory):
    measurements = []
    for name, subject_count in {
        "small": ABIDE_SUBJECT_COUNT,
        "large": 10 * ABIDE_SUBJECT_COUNT,
    }.items():
        simulate_cohort(scratch_directory, name, subject_count)
        measurements.append(
            measure_group_level(
                scratch_directory,
                "--models",
                "dae",
                *KFOLD_OPTIONS,
                input_name=name,
                output_name=name,
            )
        )
    yield format_row(
        f"{ABIDE_SUBJECT_COUNT:,} simulated subjects, `--models dae --schemes kfold`",
        measurements[0],
    )
    result = f"{measurements[1].seconds / measurements[0].seconds:.1f} times the time"
    yield format_row(
        "The same, with ten times as many subjects",
        measurements[1],
        result,
        "12 times, in 5,000 MB",
    )


def simulate_cohort(scratch_directory, name, subject_count):
    """Write `subject_count` distinct subjects at 17 sites, with ABIDE's regions and run lengths."""
    if (scratch_directory / name / "participants.tsv").exists():
        return
    sidecar_paths = find_time_series_sidecars(scratch_directory / "out")
    records = [read_record(path) for path in sidecar_paths if "CC200_desc-filtglobal" in path.name]
    time_series = np.nan_to_num(read_time_series(scratch_directory / "out", records[0]))
    networks = np.linalg.svd(time_series, full_matrices=False)[2][:30]
    rows = Parallel(-1)(
        delayed(write_subject)(
            scratch_directory / name,
            subject_index,
            records[subject_index % ABIDE_SUBJECT_COUNT],
            networks,
        )
        for subject_index in range(subject_count)
    )
    table = pd.DataFrame(rows, columns=["participant_id", "diagnosis", "site", "age"])
    table.to_csv(scratch_directory / name / "participants.tsv", sep="\t", index=False)


def write_subject(output_directory, subject_index, record, networks):
    rng = np.random.default_rng(subject_index)
    mixing_matrix = 10 * networks + 0.3 * rng.standard_normal(networks.shape)
    mixing_matrix[0, :20] += 0.3 * (subject_index % 2)
    time_series = rng.standard_normal((record.n_volumes, 230)) @ np.vstack(
        [mixing_matrix, 3 * np.eye(200)]
    )
    write_run(
        output_directory,
        replace(record, entities={"sub": str(subject_index), "task": "rest"}),
        time_series,
    )
    return (
        f"sub-{subject_index}",
        ["control", "ASD"][subject_index % 2],
        subject_index % 17,
        rng.uniform(8, 40),
    )


PARTS = {"against_nilearn": compare_with_nilearn, "yin": time_yin_model, "scale": measure_scaling}


def run_benchmarks(description, available_parts, derivatives):
    """Run the `available_parts` that the command line selects, and print their rows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shared", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(available_parts)} (default: all)")
    arguments = parser.parse_args()
    parts = [available_parts[name] for name in arguments.parts or available_parts]
    prepare_abide(arguments.shared, arguments.scratch, derivatives)
    rows = [table_row for part in parts for table_row in part(arguments.scratch)]
    print_table(pd.DataFrame(rows, columns=["Job", "Seconds", "Peak MB", "Result", "Target"]))


if __name__ == "__main__":
    run_benchmarks(__doc__, PARTS, ABIDE_DERIVATIVES)
