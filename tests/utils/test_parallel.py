"""`run_forked`, which renders the figures of the group level in parallel."""

import os
import signal
import sys
from functools import partial

import pytest

from asd_bidsapp.utils.parallel import run_forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def test_run_forked_preserves_order():
    results = run_forked([lambda index=index: (index, os.getpid()) for index in range(5)], 2)
    assert [index for index, _ in results] == list(range(5))
    assert os.getpid() not in {process_id for _, process_id in results}


def test_run_forked_repeats_killed_tasks():
    parent_id = os.getpid()

    def kill_worker():
        return "done" if os.getpid() == parent_id else os.kill(os.getpid(), signal.SIGKILL)

    assert run_forked([kill_worker, kill_worker], 2) == ["done", "done"]


def test_run_forked_propagates_exception(capfd):
    with pytest.raises(ZeroDivisionError):
        run_forked([int, partial(divmod, 1, 0)], 2)
    assert capfd.readouterr().err == ""
