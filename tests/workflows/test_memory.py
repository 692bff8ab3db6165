"""The worker count that fits the memory limit of a group-level job."""

import re
from dataclasses import replace

import pytest

from asd_bidsapp.analysis.plan import configure_models
from asd_bidsapp.config import GroupSettings, PlanOptions, StudyOptions
from asd_bidsapp.errors import UsageError
from asd_bidsapp.study.views import build_output_index
from asd_bidsapp.workflows.memory import compute_worker_count
from tests.support.cohorts import create_dataset, make_phenotypes


def test_memory_limit_bounds_worker_count(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(24)).add_view()
    settings = GroupSettings(
        output_dir=dataset.output_directory,
        study=StudyOptions.from_keywords(nprocs=16),
        plan=PlanOptions(),
    )
    output_index = build_output_index(dataset.output_directory, settings.study.selection)
    models = configure_models(["ridge"], settings.plan)

    def count_workers(mem_mb):
        return compute_worker_count(replace(settings, mem_mb=mem_mb), output_index, models)

    with pytest.raises(UsageError, match="--mem-mb=1") as exception_info:
        count_workers(1)
    required_mb = int(re.search(r"needs about (\d+) MB", str(exception_info.value))[1])
    with pytest.raises(UsageError, match="needs about"):
        count_workers(required_mb - 1)
    assert count_workers(required_mb) == 1
    assert count_workers(10 * required_mb) == count_workers(None) == 16
