"""`asd-bidsapp-tools demo`: run both analysis levels on a simulated study."""

import logging
import shlex
import subprocess
import sys
from pathlib import Path

from asd_bidsapp.errors import AppError, OutputError, UsageError
from asd_bidsapp.io.derivatives.dataset_description import read_generator
from asd_bidsapp.io.derivatives.paths import (
    REPORT_FILE,
    get_analysis_directory,
    get_subject_report_path,
)
from asd_bidsapp.simulation import SIMULATOR, is_missing_or_empty, simulate_study

logger = logging.getLogger(__name__)


APP_LAUNCH_CODE = "import sys; from asd_bidsapp.cli.run import main; sys.exit(main())"
DEMO_SUBJECT_COUNT = 60


def prepare_demo(directory: Path) -> tuple[Path, Path]:
    """Simulate a study in `directory` unless it has one; return the input and output directories.

    Raises
    ------
    UsageError
        If `directory` is neither empty nor the directory of an earlier demo.
    """
    input_directory = directory / "fmriprep"
    is_simulated = read_generator(input_directory)[0] == SIMULATOR
    if not (is_simulated or is_missing_or_empty(directory)):
        raise UsageError(f"{directory} contains other files. Use a new or empty directory.")
    if not (input_directory / "participants.tsv").exists():  # the simulator writes this file last
        logger.info(
            "Simulating %d subjects at three sites. These data are synthetic.", DEMO_SUBJECT_COUNT
        )
        try:
            simulate_study(input_directory, DEMO_SUBJECT_COUNT)
        except OSError as error:
            raise OutputError(f"Cannot write in {input_directory}: {error.strerror}.") from error
    return input_directory, directory / "out"


def run_demo(directory: Path) -> None:
    """Simulate a study in `directory`, and run the participant and group levels on it."""
    input_directory, output_directory = prepare_demo(directory)
    # The default for a cohort this small is 10 repeats, which takes minutes.
    for level in (["participant", "--atlases", "Power264"], ["group", "--repeats", "1"]):
        arguments = [str(input_directory), str(output_directory), *level]
        logger.info("\n$ %s", shlex.join(["asd-bidsapp", *arguments]))
        if exit_code := subprocess.run(
            [sys.executable, "-P", "-c", APP_LAUNCH_CODE, *arguments]
        ).returncode:
            raise AppError(f"The demo's {level[0]} level exited with code {exit_code}; see above.")
    print(
        "\nThese data are simulated, with a planted difference: the scores say nothing of autism."
    )
    print(f"One participant's report: {get_subject_report_path(output_directory, '01')}")
    print(f"The group report: {get_analysis_directory(output_directory, 'main') / REPORT_FILE}")
