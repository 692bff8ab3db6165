"""Entry point of `asd-bidsapp`, and the logging, signal handling and exit codes of both commands.

Heavy imports are deferred until the arguments are parsed.
"""

import atexit
import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

from asd_bidsapp.cli.argument_types import Parser
from asd_bidsapp.cli.parser import (
    ANALYSIS_LEVELS,
    add_common_options,
    add_group_options,
    add_participant_options,
)
from asd_bidsapp.config import (
    GroupSettings,
    ParticipantSettings,
    PlanOptions,
    StudyOptions,
    check_mode_options,
    select_mode,
)
from asd_bidsapp.errors import AppError, MissingInputError
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.utils.filesystem import WRITE_LOCK
from asd_bidsapp.utils.resources import get_cpu_limit, get_memory_limit_mb, limit_threads

logger = logging.getLogger("asd_bidsapp")  # the parent of every module's logger


SIGNAL_MESSAGES: dict[int, str] = {signal.SIGINT: "Interrupted", signal.SIGTERM: "Terminated"}


def run_command(command: Callable[[], object]) -> int:
    """Call `command`, and return the exit code.

    An `AppError` is logged as one message, with a traceback only at the debug level.
    """
    # Nipype queries a server for its latest version unless these are set before it is imported.
    os.environ.update(NIPYPE_NO_ET="1", NO_ET="1")
    # Imports and plots create millions of long-lived objects. Garbage collection at the default
    # threshold, and again at exit, would take a sixth of the run time of a short job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        with _handle_stop_signals():
            command()
    except AppError as error:
        logger.error("error: %s", error, exc_info=logger.isEnabledFor(logging.DEBUG))
        return error.exit_code
    except KeyboardInterrupt:
        return _report_signal(signal.SIGINT)
    return 0


@contextmanager
def _handle_stop_signals() -> Iterator[None]:
    """On SIGINT or SIGTERM, unwind the stack so that temporary files are removed, then exit."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        # Libraries and finalisers may suppress the exception, so raise it again every second.
        signal.signal(signal.SIGALRM, handle_signal)
        signal.alarm(1)
        # Slurm and the container runtime each send the signal. Do not interrupt the cleanup.
        if not _is_handling_interrupt():
            raise KeyboardInterrupt

    handled_signals = [
        signal_number
        for signal_number in SIGNAL_MESSAGES
        if signal.getsignal(signal_number) != signal.SIG_IGN
    ]
    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in handled_signals
    }
    try:
        yield
    finally:
        if received_signals:
            for signal_number in (*SIGNAL_MESSAGES, signal.SIGALRM):
                signal.signal(signal_number, signal.SIG_IGN)
            # Threads may still be training, and PyTorch aborts if the interpreter exits first.
            with WRITE_LOCK:
                os._exit(_report_signal(received_signals[0]))
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _is_handling_interrupt() -> bool:
    """Return whether the active exception is, or occurred during, a `KeyboardInterrupt`."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _report_signal(signal_number: int) -> int:
    """Log the interruption, and return the conventional exit code for the signal."""
    logger.error("%s. Run the same command to continue.", SIGNAL_MESSAGES[signal_number])
    return 128 + signal_number


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `asd-bidsapp` with `arguments` (default: `sys.argv`), and return its exit code."""
    return run_command(
        lambda: _run_analysis_level(sys.argv[1:] if arguments is None else arguments)
    )


def build_parser() -> Parser:
    """Build the argument parser, with the options of both analysis levels."""
    parser = Parser(
        prog="asd-bidsapp",
        usage="%(prog)s bids_dir output_dir {participant,group} [options]",
        description="Classify autism against controls from resting-state fMRI. "
        "A research tool: it does not diagnose anyone.",
        allow_abbrev=False,
    )
    add_common_options(parser)
    add_participant_options(parser)
    add_group_options(parser)
    return parser


def _run_analysis_level(arguments: Sequence[str]) -> None:
    namespace = build_parser().parse_args(list(map(_hyphenate_option, arguments)))
    if namespace.verbose:
        logging.getLogger("asd_bidsapp").setLevel(logging.DEBUG)
    if not namespace.bids_dir.is_dir():
        raise MissingInputError(
            f"bids_dir={namespace.bids_dir} is not a directory. "
            "Check the path and, in a container, the mount."
        )
    options: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in vars(namespace).items()
        if value is not None
    }
    options = {"nprocs": get_cpu_limit(), "mem_mb": get_memory_limit_mb()} | options
    if ANALYSIS_LEVELS[namespace.analysis_level] == "participant":
        settings = _build_participant_settings(options)
        limit_threads(1)  # this level parallelises over processes
        from asd_bidsapp.workflows.participant import run_participant

        run_participant(settings)
    else:
        limit_threads(options["nprocs"])
        from asd_bidsapp.workflows.group import run_group

        run_group(_build_group_settings(options))


def _hyphenate_option(argument: str) -> str:
    """Convert an option name such as `--participant_label` to `--participant-label`."""
    return re.sub(r"^--\w[\w-]*", lambda match: match[0].replace("_", "-"), argument)


def _build_participant_settings(options: Mapping[str, Any]) -> ParticipantSettings:
    selection = Selection.from_options(
        options.get("participant_label", ()),
        options.get("session_label", ()),
        options.get("task_id", ()),
        options.get("bids_filter_file"),
    )
    return ParticipantSettings(selection=selection, **_select_fields(ParticipantSettings, options))


def _build_group_settings(all_options: Mapping[str, Any]) -> GroupSettings:
    ignored = {*_list_participant_options(), "analysis_level", "verbose", "skip_bids_validation"}
    options = {name: value for name, value in all_options.items() if name not in ignored}
    options["denoise_strategy"] = options.pop("strategies", ())
    check_mode_options(select_mode(options), options)
    return GroupSettings(
        study=StudyOptions.from_keywords(**_select_fields(StudyOptions, options)),
        plan=PlanOptions.from_keywords(**_select_fields(PlanOptions, options)),
        **_select_fields(GroupSettings, options),
    )


def _list_participant_options() -> list[str]:
    parser = Parser(add_help=False)
    add_participant_options(parser)
    return list(vars(parser.parse_args([])))


def _select_fields(dataclass_type: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `options` that are fields of `dataclass_type`."""
    return {name: options[name] for name in signature(dataclass_type).parameters if name in options}
