"""Time each group-level feature via the command and via Python, on 80 subjects and ABIDE.

    python -m benchmarks.features SHARED SCRATCH [FEATURE ...]

Each job is a subprocess on two cores, with one repeat of ten folds and a warm cache. The Python
job does not save its results, so the difference is mostly the time to write the report.
"""

import argparse
import json
import sys
from pathlib import Path

import pandas as pd

from asd_bidsapp.io.derivatives.paths import get_analysis_directory, get_model_directory
from benchmarks.group import measure_group_level, prepare_abide, select_small_study
from benchmarks.utils import measure_command, print_table

PYTHON_SCRIPT = """
import json, sys
import asd_bidsapp as asd
output_directory, options = sys.argv[1], json.loads(sys.argv[2])
if options.pop("quality_only", None):
    asd.assess_quality(output_directory, **options)
elif model := options.pop("apply_model", None):
    asd.apply_model(model, output_directory, **options)
else:
    plan = {name: options.pop(name) for name in PLAN if name in options}
    study = asd.load_study(output_directory, models=plan["models"], **options)
    asd.cross_validate(study, **plan)
""".replace("PLAN", repr(["models", "schemes", "repeats", "permutations", "connectivity"]))

RIDGE_OPTIONS = {"models": ["ridge"], "schemes": ["kfold"], "repeats": 1}
FEATURES = {
    "ridge": RIDGE_OPTIONS,
    "dae": RIDGE_OPTIONS | {"models": ["dae"]},
    "dae, 5 permutations": RIDGE_OPTIONS | {"models": ["dae"], "permutations": 5},
    "ensemble": RIDGE_OPTIONS | {"models": ["ensemble"]},
    "heinsfeld": RIDGE_OPTIONS | {"models": ["heinsfeld"]},
    "partial": RIDGE_OPTIONS | {"connectivity": ["partial"]},
    "tangent": RIDGE_OPTIONS | {"connectivity": ["tangent"], "permutations": 0},
    "regress-out": RIDGE_OPTIONS | {"regress_out": ["age", "mean_fd"], "correlate": ["ADOS_TOTAL"]},
    "quality-only": {"quality_only": True},
    "apply-model": {"apply_model": None},
}


def to_command_arguments(options):
    for name, value in options.items():
        yield "--" + name.replace("_", "-")
        yield from value if isinstance(value, list) else [] if value is True else [value]


def time_feature(scratch_directory, options):
    command_measurement = measure_group_level(
        scratch_directory,
        *to_command_arguments(options),
        "--analysis-label",
        "feature",
        use_cache=True,
    )
    keywords = json.dumps(options | {"bids_dir": str(scratch_directory / "pcp")})
    python_measurement = measure_command(
        sys.executable, "-c", PYTHON_SCRIPT, scratch_directory / "out", keywords
    )
    return f"{command_measurement.seconds:.0f} s", f"{python_measurement.seconds:.0f} s"


def train_single_site_model(scratch_directory):
    """Warm the cache, train `dae` on one site, and return the saved model's directory."""
    measure_group_level(
        scratch_directory,
        *to_command_arguments(RIDGE_OPTIONS),
        "--analysis-label",
        "feature",
        use_cache=True,
    )
    options = RIDGE_OPTIONS | {"models": ["dae"], "where": ["site == USM"]}
    measure_group_level(
        scratch_directory,
        *to_command_arguments(options),
        "--analysis-label",
        "one-site",
        use_cache=True,
    )
    return str(
        get_analysis_directory(scratch_directory / "out", "one-site") / get_model_directory("dae")
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("features", nargs="*", help=f"of {', '.join(FEATURES)} (default: all)")
    arguments = parser.parse_args(argv)
    prepare_abide(arguments.shared, arguments.scratch)
    small_study_options = {"participant_label": select_small_study(arguments.scratch)}
    features = FEATURES | {
        "apply-model": {"apply_model": train_single_site_model(arguments.scratch)}
    }
    rows = [
        (
            name,
            *time_feature(arguments.scratch, features[name] | small_study_options),
            *time_feature(arguments.scratch, features[name]),
        )
        for name in arguments.features or features
    ]
    columns = ["Feature", "80 subjects: command", "Python", "ABIDE: command", "Python"]
    print_table(pd.DataFrame(rows, columns=columns))


if __name__ == "__main__":
    main()
