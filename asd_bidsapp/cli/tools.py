"""The `asd-bidsapp-tools` command. Each subcommand imports its heavy dependencies when it runs."""

import argparse
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from asd_bidsapp import __version__
from asd_bidsapp.atlases.fetch import install_atlas, resolve_atlas_directory
from asd_bidsapp.atlases.registry import ATLAS_ENTRIES_BY_NAME, find_atlas_entry
from asd_bidsapp.cli.argument_types import BoundedNumber, Parser, parse_path
from asd_bidsapp.cli.run import run_command
from asd_bidsapp.config import ATLAS_LEARNING_METHODS, AtlasLearningSettings
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.utils.resources import get_cpu_limit, get_memory_limit_mb, limit_threads

logger = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `asd-bidsapp-tools` with `arguments`, and return the exit code."""

    def run_tool() -> None:
        options = build_parser().parse_args(arguments)
        options.tool(options)

    return run_command(run_tool)


def build_parser() -> Parser:
    """Return the parser, which stores the function of the subcommand in `tool`."""
    parser = Parser(prog="asd-bidsapp-tools", description="Tools that go with asd-bidsapp.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    tools = parser.add_subparsers(required=True, metavar="TOOL")

    demo = tools.add_parser("demo", help="run both levels on a small simulated study, offline")
    demo.add_argument(
        "directory",
        metavar="folder",
        type=parse_path,
        nargs="?",
        default="demo",
        help="default: demo",
    )
    demo.set_defaults(tool=_run_demo)

    atlas = tools.add_parser("fetch-atlas", help="install atlases")
    add = atlas.add_argument
    add("names", nargs="+", metavar="NAME", help=", ".join(ATLAS_ENTRIES_BY_NAME))
    add(
        "--from",
        dest="source",
        type=parse_path,
        metavar="DIR",
        help="take the files from this folder",
    )
    add(
        "--atlas-dir",
        type=parse_path,
        metavar="DIR",
        help="default: $ASD_BIDSAPP_ATLAS_DIR, else ~/.local/share/asd-bidsapp/atlases",
    )
    atlas.set_defaults(tool=_run_fetch_atlas)

    abide = tools.add_parser("fetch-abide", help="download ABIDE I; run it again to continue")
    add = abide.add_argument
    add("directory", metavar="folder", type=parse_path)
    add(
        "--derivatives",
        nargs="+",
        metavar="NAME",
        help="rois_cc200 (the default), rois_aal, rois_ho..., or func_preproc for the images",
    )
    add("--pipeline", default="cpac", help="cpac (the default), ccs, dparsf or niak")
    add(
        "--strategy",
        nargs="+",
        metavar="NAME",
        help="filt_global (the default), filt_noglobal, nofilt_global or nofilt_noglobal",
    )
    add(
        "--recommended",
        action="store_true",
        help="the three views that help a model: CC200 under filt_global and filt_noglobal, and "
        "Harvard-Oxford under nofilt_noglobal",
    )
    add(
        "--out",
        type=parse_path,
        metavar="DIR",
        help="also import the series there, for --reference",
    )
    add("--quality-checked", action="store_true", help="only the 871 who passed visual checks")
    add("--n-subjects", type=BoundedNumber(int, 1), metavar="N", help="only the first N people")
    add("--url", help="a mirror of the project's files")
    abide.set_defaults(tool=_run_fetch_abide)

    _add_learn_atlas_options(
        tools.add_parser("learn-atlas", help="learn an atlas from your own images")
    )

    gpu = tools.add_parser("check-gpu", help="compare the GPU with the CPU, and try its speed-ups")
    gpu.add_argument("--device", default="cuda", help="cuda (the default) or cuda:N")
    gpu.set_defaults(tool=_run_gpu_check)
    return parser


def _add_learn_atlas_options(parser: argparse.ArgumentParser) -> None:
    add, default_help = parser.add_argument, "default: %(default)s"
    add("bids_dir", type=parse_path, help="fMRIPrep's outputs, or a BIDS data set that has them")
    add("atlas", type=parse_path, help="the file to write, ending in .nii.gz")
    add(
        "--participant-label",
        nargs="+",
        default=(),
        metavar="LABEL",
        help="the people to learn from, whom the group level then never tests (default: all)",
    )
    add("--session-label", nargs="+", default=(), metavar="LABEL", help="only these sessions")
    add("--task-id", nargs="+", default=(), metavar="LABEL", help="only these tasks")
    add("--bids-filter-file", type=parse_path, metavar="FILE", help="entities to select, as JSON")
    add("--space", metavar="SPACE[:res-N]", help="the images to read (default: an MNI space)")
    add(
        "--denoise-strategy",
        default=AtlasLearningSettings.strategy,
        metavar="NAME",
        help=default_help,
    )
    add(
        "--method",
        choices=ATLAS_LEARNING_METHODS,
        default=AtlasLearningSettings.method,
        help=default_help,
    )
    count_type, seed_type = BoundedNumber(int, 2), BoundedNumber(int, 0, 2**32 - 1)
    add(
        "--components",
        type=count_type,
        default=AtlasLearningSettings.components,
        metavar="N",
        help=default_help,
    )
    add(
        "--random-seed",
        type=seed_type,
        default=AtlasLearningSettings.random_seed,
        metavar="N",
        help=default_help,
    )
    parser.set_defaults(tool=_run_learn_atlas)


def _run_demo(options: argparse.Namespace) -> None:
    from asd_bidsapp.cli.demo import run_demo

    run_demo(options.directory)


def _run_fetch_atlas(options: argparse.Namespace) -> None:
    if unknown_names := [name for name in options.names if not find_atlas_entry(name)]:
        raise UsageError(
            f"There is no atlas '{unknown_names[0]}'. Choose from "
            f"{', '.join(ATLAS_ENTRIES_BY_NAME)}."
        )
    directory = resolve_atlas_directory(options.atlas_dir)
    for entry in filter(None, map(find_atlas_entry, options.names)):
        install_atlas(entry, directory, options.source)
        location = (
            f"is in {directory / entry.name}" if entry.downloads else "comes with asd-bidsapp"
        )
        logger.info(
            "%s %s.\n  Licence: %s.\n  Cite: %s.",
            entry.name,
            location,
            entry.licence,
            entry.citation,
        )


def _run_fetch_abide(options: argparse.Namespace) -> None:
    from asd_bidsapp.io.derivatives.dataset_description import check_output_directory
    from asd_bidsapp.io.readers.abide import (
        RECOMMENDED_DERIVATIVES,
        copy_phenotypes,
        download_abide,
    )

    if options.recommended and (options.strategy or options.derivatives):
        raise UsageError("--recommended sets --strategy and --derivatives. Remove those options.")
    if options.out:
        check_output_directory(options.out)  # before the long download
    requested_derivatives = dict.fromkeys(
        options.strategy or ["filt_global"], options.derivatives or ["rois_cc200"]
    )
    abide_directory = download_abide(
        options.directory,
        RECOMMENDED_DERIVATIVES if options.recommended else requested_derivatives,
        options.pipeline,
        quality_checked=options.quality_checked,
        n_subjects=options.n_subjects,
        url=options.url,
    )
    print("ABIDE I is under CC BY-NC-SA. Cite Di Martino et al. 2014 and Craddock et al. 2013.")
    if not options.out:
        print(f"Next: {shlex.join(['asd-bidsapp', str(abide_directory), 'out', 'participant'])}")
        return
    copy_phenotypes(abide_directory, options.out)
    _import_time_series(abide_directory, options.out)
    reference = shlex.quote(str(options.out))
    print(f"To train beside ABIDE, add to the group level: --reference {reference}")


def _import_time_series(input_directory: Path, output_directory: Path) -> None:
    from asd_bidsapp.config import ParticipantSettings
    from asd_bidsapp.workflows.participant import run_participant

    limit_threads(1)
    run_participant(
        ParticipantSettings(
            bids_dir=input_directory,
            output_dir=output_directory,
            nprocs=get_cpu_limit(),
            mem_mb=get_memory_limit_mb(),
        )
    )


def _run_learn_atlas(options: argparse.Namespace) -> None:
    from asd_bidsapp.workflows.learn_atlas import learn_atlas

    labels = options.participant_label, options.session_label, options.task_id
    settings = AtlasLearningSettings(
        bids_dir=options.bids_dir,
        atlas=options.atlas,
        selection=Selection.from_options(*labels, options.bids_filter_file),
        space=options.space,
        strategy=options.denoise_strategy,
        method=options.method,
        components=options.components,
        random_seed=options.random_seed,
    )
    learn_atlas(settings)


def _run_gpu_check(options: argparse.Namespace) -> None:
    from asd_bidsapp.cli.check_gpu import check_gpu

    for report_section in check_gpu(options.device, get_cpu_limit()):
        print(report_section, flush=True)
