"""The arguments of `asd-bidsapp`: common, participant-level and group-level."""

import argparse
import os
import re

from asd_bidsapp import __version__
from asd_bidsapp.cli.argument_types import BoundedNumber, parse_path
from asd_bidsapp.cli.boutiques import PrintDescriptorAction
from asd_bidsapp.config import PLAN_OPTION_RANGES, SCHEDULES, SCHEMES, ParticipantSettings
from asd_bidsapp.timeseries import MIN_VOLUMES, THRESHOLDS
from asd_bidsapp.timeseries.strategies import PRESETS
from asd_bidsapp.utils.resources import GPU_SPEEDUPS

ANALYSIS_LEVELS = {
    "participant": "participant",
    "subject": "participant",
    "group": "group",
    "dataset": "group",
}


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """Add the positional arguments, and the options of both analysis levels."""
    parser.add_argument(
        "bids_dir",
        type=parse_path,
        help="fMRIPrep's outputs, a BIDS data set with them in derivatives/, or ready time series",
    )
    parser.add_argument("output_dir", type=parse_path, help="where both levels write")
    parser.add_argument(
        "analysis_level",
        choices=ANALYSIS_LEVELS,
        metavar="{participant,group}",
        help="participant extracts region time series; group trains and evaluates on them",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument(
        "--bids-exec-spec",
        action=PrintDescriptorAction,
        nargs=0,
        help="print the Boutiques descriptor and exit",
    )

    add = parser.add_argument_group("both levels").add_argument
    add("--participant-label", nargs="+", metavar="LABEL", help="only these participants")
    add("--session-label", "--session-id", nargs="+", metavar="LABEL", help="only these sessions")
    add(
        "--task-id",
        nargs="+",
        metavar="LABEL",
        help="only these tasks (default: all; at the group level, the rest tasks or the only task)",
    )
    add("--bids-filter-file", type=parse_path, metavar="FILE", help="entities to select, as JSON")
    add(
        "--atlases",
        "--atlas",
        nargs="+",
        metavar="NAME_OR_FILE",
        help="default: CC200, if installed, and Power264; at the group level, CC200 or else the "
        "first that was extracted",
    )
    add(
        "--atlas-dir",
        type=parse_path,
        default=os.environ.get("ASD_BIDSAPP_ATLAS_DIR") or None,
        metavar="DIR",
        help="where fetch-atlas installed atlases (default: $ASD_BIDSAPP_ATLAS_DIR)",
    )
    add(
        "--denoise-strategy",
        dest="strategies",
        nargs="+",
        metavar="NAME",
        help="default: simple; at the group level, simple or else the first that was extracted",
    )
    add(
        "--nprocs",
        "--n-cpus",
        "--nthreads",
        type=BoundedNumber(int, 1),
        metavar="N",
        help="CPUs to use (default: those that this job was granted)",
    )
    add(
        "--mem-mb",
        type=BoundedNumber(int, 1),
        metavar="MB",
        help="memory to use (default: what this job was granted)",
    )
    add("-w", "--work-dir", type=parse_path, metavar="DIR", help="where scratch files go")
    add(
        "--use-plugin",
        type=parse_path,
        metavar="FILE",
        help="a Nipype plugin and its arguments, as YAML",
    )
    add("--dry-run", action="store_true", help="say what would be done, and write nothing")
    add("-v", "--verbose", action="count", default=0, help="log more, with tracebacks")
    # Accepted for compatibility with other BIDS Apps. There is no validation or telemetry to skip.
    ignored_options = "--skip-bids-validation", "--skip-bids-validator", "--notrack"
    add(*ignored_options, action="store_true", help=argparse.SUPPRESS)


COLUMN_ROLE_DESCRIPTIONS = {
    "id": "identifiers",
    "diagnosis": "diagnoses",
    "site": "sites",
    "scanner": "scanners",
    "age": "ages",
    "sex": "sexes",
    "session": "sessions",
}


def add_group_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of the group level."""
    _add_cohort_options(parser)
    _add_variable_options(parser)
    _add_reference_options(parser)
    _add_model_options(parser)


def _add_cohort_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("group level: the cohort").add_argument
    add(
        "--phenotypes",
        type=parse_path,
        metavar="FILE",
        help="a TSV, CSV or xlsx table (default: participants.tsv, or ABIDE's table, in bids_dir)",
    )
    add("--sheet", metavar="NAME", help="the sheet of an xlsx table")
    for role, description in COLUMN_ROLE_DESCRIPTIONS.items():
        add(
            f"--{role}-column",
            metavar="NAME",
            help=f"the column of {description}, if not recognised",
        )
    add("--group-column", metavar="NAME", help="the column of families, if not recognised")
    add("--motion-column", metavar="NAME", help="the column of mean FD, for series without it")
    add("--case-label", nargs="+", metavar="VALUE", help="the diagnoses that are cases")
    add("--control-label", nargs="+", metavar="VALUE", help="the diagnoses that are controls")
    add("--case-name", metavar="NAME", help="what the outputs call the cases (default: ASD)")
    add(
        "--control-name",
        metavar="NAME",
        help="what the outputs call the controls (default: control, or their diagnosis)",
    )
    add(
        "--where",
        nargs="+",
        action="extend",
        metavar="CONDITION",
        help="keep those who meet all of these, each in quotes: 'sex=male' 'age<18' 'site!=UM'",
    )
    add(
        "--exclude",
        type=parse_path,
        action="append",
        metavar="FILE",
        help="participants or runs to exclude, with reasons; repeat it for several lists",
    )
    add(
        "--max-mean-fd",
        type=BoundedNumber(float, 0),
        metavar="MM",
        help="leave out runs with more head motion (default: 0.55; no limit for ready series)",
    )
    add(
        "--window-length",
        type=BoundedNumber(int, MIN_VOLUMES),
        metavar="VOLUMES",
        help="of the equal windows; shorter runs are left out (default: 78, or 156 s of "
        "fast-sampled series, or the shortest run)",
    )


def _add_variable_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("group level: other columns of the phenotypes").add_argument
    add(
        "--target-column",
        metavar="COLUMN",
        help="predict this continuous variable, such as age or IQ, instead of the diagnosis",
    )
    help_by_option = {
        "--covariates": "further confounds, such as IQ, for the confounds model and the verdict",
        "--regress-out": "remove these from the features, with each training fold's coefficients",
        "--correlate": "relate the out-of-fold score to these, such as ADOS, within the cases",
    }
    for option, help_text in help_by_option.items():
        add(option, nargs="+", action="extend", metavar="COLUMN", help=help_text)
    add("--fold-column", metavar="COLUMN", help="your own folds, or train and test")


def _add_reference_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("group level: a reference study").add_argument
    add(
        "--reference",
        type=parse_path,
        metavar="DIR",
        help="another study's output folder, such as ABIDE's: its people train, and are not tested",
    )
    add(
        "--reference-phenotypes",
        type=parse_path,
        metavar="FILE",
        help="its diagnoses (default: its main analysis's cohort.tsv, or what fetch-abide saved)",
    )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("group level: the models").add_argument
    add(
        "--models",
        nargs="+",
        metavar="NAME",
        help="dae, mlp, ridge, confounds, combined, ensemble, heinsfeld, yin, or single models of "
        "those papers; the verdict is about the first (default: dae ridge confounds)",
    )
    add(
        "--connectivity",
        nargs="+",
        choices=["pearson", "partial", "tangent", "logeuclid"],
        help="the connectomes, in place of each model's own",
    )
    add("--threshold", nargs="+", choices=THRESHOLDS, help="Yin's conditions (default: all nine)")
    add(
        "--schedule",
        choices=SCHEDULES,
        help="our training (the default), or the papers' literal one, which takes hours",
    )
    add(
        "--schemes",
        nargs="+",
        choices=SCHEMES,
        help="stratified folds, or each site left out (default: both, where there are sites)",
    )
    add(
        "--folds",
        type=BoundedNumber(int, *PLAN_OPTION_RANGES["folds"]),
        metavar="N",
        help="default: 10",
    )
    add(
        "--repeats",
        type=BoundedNumber(int, *PLAN_OPTION_RANGES["repeats"]),
        metavar="N",
        help="of the folds (default: enough for 1,000 predictions, at most 10)",
    )
    add(
        "--permutations",
        type=BoundedNumber(int, *PLAN_OPTION_RANGES["permutations"]),
        metavar="N",
        help="shuffles that the primary model is refitted to (default: 1000, of the first "
        "model that takes only seconds for them, as ridge does)",
    )
    add(
        "--learning-curve",
        action="store_true",
        help="refit on subsets of each training fold, and project the score to larger cohorts",
    )
    add("--random-seed", "--seed", type=BoundedNumber(int, 0), metavar="N", help="default: 0")
    add(
        "--device",
        metavar="DEVICE",
        help="where networks train: auto (the default), cpu, cuda or cuda:N",
    )
    add(
        "--gpu-speedups",
        nargs="+",
        choices=GPU_SPEEDUPS,
        metavar="NAME",
        help=f"any of {', '.join(GPU_SPEEDUPS)}, as `asd-bidsapp-tools check-gpu` advises "
        "(default: none)",
    )
    add(
        "--no-cache",
        action="store_true",
        help="do not keep series and connectomes in output_dir/.cache for the next analysis",
    )
    add(
        "--analysis-label",
        type=_parse_analysis_label,
        metavar="LABEL",
        help="names the folder in group/ (default: main; or applied, or quality)",
    )
    add(
        "--quality-only",
        action="store_true",
        help="write the study's quality page and runs.tsv, with no diagnoses and no training",
    )
    add(
        "--apply-model",
        type=parse_path,
        metavar="DIR",
        help="score the cohort with this saved model",
    )
    add(
        "--allow-mismatch",
        action="store_true",
        help="accept series of unknown repetition time beside a model or a reference; for a model, "
        "also another denoising, or runs shorter than its window",
    )


def _parse_analysis_label(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", text):
        raise argparse.ArgumentTypeError(f"'{text}' may contain only letters, digits and . + - _")
    return text


def _parse_dummy_scans(text: str) -> int | None:
    return None if text == "auto" else BoundedNumber(int, 0)(text)


def add_participant_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of the participant level."""
    add = parser.add_argument_group(
        "participant level", f"Denoising strategies: {', '.join(PRESETS)}, or a .json file."
    ).add_argument
    add(
        "--input-type",
        metavar="TYPE",
        help="fmriprep, abide-pcp, xcpd, giga, halfpipe or tables (default: told from the folder)",
    )
    add(
        "--file-pattern",
        metavar="PATTERN",
        help="your own tables of series, as in 'sub-{subject}/timeseries.csv'; {session}, {task}, "
        "{run} and * may appear too. --atlases then takes their atlas or number of regions, and "
        "--denoise-strategy a name for what was done to them",
    )
    add(
        "--repetition-time",
        type=BoundedNumber(float, 0.01, 30),
        metavar="SECONDS",
        help="that of your own tables",
    )
    add(
        "--regions-in",
        choices=("columns", "rows"),
        help="where your own tables have their regions (default: told from the atlas)",
    )
    add("--derivatives", type=parse_path, metavar="DIR", help="the preprocessed data, if elsewhere")
    add(
        "--space",
        metavar="SPACE[:res-N]",
        help="the images to read (default: the atlas's template, else another MNI space)",
    )
    add(
        "--band-pass",
        nargs=2,
        type=BoundedNumber(float, 0, 100),
        metavar=("LOW", "HIGH"),
        help="the frequencies to keep, in Hz; 0 leaves a side open (default: the strategy's)",
    )
    add(
        "--fd-thresh",
        type=BoundedNumber(float, 0, 100),
        metavar="MM",
        help="censor volumes that move more than this; 0 censors none (default: the strategy's)",
    )
    add(
        "--dummy-scans",
        type=_parse_dummy_scans,
        metavar="N",
        help="volumes to drop from the start (default: auto, those that fMRIPrep flagged)",
    )
    add(
        "--min-time",
        type=BoundedNumber(float, 0, 86400),
        metavar="SECONDS",
        help=f"exclude runs with less than this left (default: {ParticipantSettings.min_time:g})",
    )
    add(
        "--min-coverage",
        type=BoundedNumber(float, 0, 1),
        metavar="SHARE",
        help="write n/a for regions with less signal than this "
        f"(default: {ParticipantSettings.min_coverage})",
    )
    add("--overwrite", action="store_true", help="replace outputs made with other settings")
