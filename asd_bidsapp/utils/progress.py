"""Progress reporting."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

logger = logging.getLogger(__name__)


@contextmanager
def track_progress(description: str, total: int) -> Iterator[Callable[[], object]]:
    """Yield a callback to call after each of `total` steps.

    Progress is shown by tqdm if stderr is a terminal, and is otherwise logged at every 10%.
    """
    if sys.stderr.isatty():
        with tqdm(desc=description, total=total) as progress_bar:
            yield progress_bar.update
        return

    completed_count = 0

    def record_step() -> None:
        nonlocal completed_count
        completed_count += 1
        if completed_count * 10 // total > (completed_count - 1) * 10 // total:
            logger.info("%s: %d of %d", description, completed_count, total)

    yield record_step
