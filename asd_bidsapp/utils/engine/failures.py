"""Task failures as values, which can be returned from another process or host."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from asd_bidsapp.errors import AppError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskFailure:
    """The cause of a failed task.

    Attributes
    ----------
    message : str
        The error and how to fix it, worded to follow the task's name and a colon.
    exit_code : int
        The exit code for the command.
    """

    message: str
    exit_code: int = 1

    def to_error(self, prefix: str = "") -> AppError:
        """Return an exception with `prefix` before the message, and the same exit code."""
        error = AppError(prefix + self.message)
        error.exit_code = self.exit_code
        return error


def capture_failure(task: Callable[[], object]) -> TaskFailure | None:
    """Call `task`, and return its exception as a `TaskFailure`, or None if it succeeds."""
    try:
        task()
    except AppError as error:
        return TaskFailure(str(error), error.exit_code)
    except MemoryError:
        return TaskFailure("it ran out of memory. Give the job more, or lower --nprocs.")
    except Exception as error:
        logger.debug("A task failed:", exc_info=True)
        return TaskFailure(f"unexpected {error!r}. Run with -v to see where, and report it.")
    return None
