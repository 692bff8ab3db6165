"""The sizes of the BLAS, OpenMP and PyTorch thread pools in a new process."""

import os
import subprocess
import sys

import pytest

from asd_bidsapp.utils.resources import THREAD_VARIABLES


def run_script(script, directory, initial_thread_count):
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(initial_thread_count))
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


@pytest.mark.parametrize("nprocs", [1, 2])
def test_nprocs_limits_blas_and_openmp(tmp_path, nprocs):
    script = f"""
from asd_bidsapp.cli.run import main
main([".", "out", "group", "--nprocs", "{nprocs}"])
import threadpoolctl, torch
pool_sizes = {{(pool["user_api"], pool["num_threads"]) for pool in threadpoolctl.threadpool_info()}}
print(sorted(pool_sizes), torch.get_num_threads())
"""
    output = run_script(script, tmp_path, initial_thread_count=3 - nprocs)
    assert output == f"[('blas', {nprocs}), ('openmp', {nprocs})] {nprocs}\n"


def test_training_workers_are_single_threaded(pytestconfig):
    script = """
import numpy as np, torch
from asd_bidsapp.models.base import Runtime
from asd_bidsapp.models.neural import autoencoder, trainer
from asd_bidsapp.models.presets import DAE
from tests.support.classifiers import make_classification, make_training_set, shrink_network

thread_counts = set()

def record_thread_count(*arguments):
    thread_counts.add(torch.get_num_threads())
    return trainer.train_networks(*arguments)

autoencoder.train_networks = record_thread_count
# Large enough for PyTorch to parallelise a copy.
training_set = make_training_set(*make_classification(300, 300), np.arange(280))
list(shrink_network(DAE.classifier).fit_many([training_set] * 2, Runtime("cpu", worker_count=2)))
print(thread_counts)
"""
    assert run_script(script, pytestconfig.rootpath, initial_thread_count=2) == "{1}\n"
