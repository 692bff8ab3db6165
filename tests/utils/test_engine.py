"""The execution engine, with tasks that are independent of the analysis levels."""

import os
import signal
import time
from functools import partial

import pytest

from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.engine.failures import TaskFailure
from asd_bidsapp.utils.engine.runner import run_tasks
from asd_bidsapp.utils.engine.workflow import CallFunction


def raise_data_error():
    raise DataError("a.tsv is invalid.")


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_run_tasks_isolates_failures(tmp_path, worker_count):
    marker_file = tmp_path / "done"
    tasks = [kill_process, raise_data_error, partial(divmod, 1, 0), kill_process, marker_file.touch]
    failures = {}
    run_tasks(tasks, failures.__setitem__, work_directory=tmp_path, worker_count=worker_count)
    assert "worker was killed" in failures[0].message
    assert failures[1] == TaskFailure("a.tsv is invalid.", 65)
    assert "ZeroDivisionError" in failures[2].message
    assert (failures[3], failures[4]) == (failures[0], None)
    assert list(tmp_path.iterdir()) == [marker_file]


def test_callback_error_stops_running_tasks(tmp_path):
    def raise_on_end(index, failure):
        raise DataError(f"task {index}")

    tasks = [partial(time.sleep, 3600), int]
    with pytest.raises(DataError, match="task 1"):
        run_tasks(tasks, raise_on_end, work_directory=tmp_path, worker_count=2)
    assert list(tmp_path.iterdir()) == []


def test_unsupervised_interface_propagates_exception():
    with pytest.raises(DataError, match=r"a\.tsv"):
        CallFunction(function=raise_data_error).run()
