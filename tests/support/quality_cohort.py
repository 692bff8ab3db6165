"""A simulated cohort with known quality outliers, in two denoising strategies."""

import numpy as np
import pandas as pd
from bs4 import BeautifulSoup

import asd_bidsapp as asd
from tests.support.cohorts import (
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)

REGIONS = make_regions(12, centres=True)
EDGE_INDICES = np.triu_indices(12, 1)
MARKUP_SITE = "</script><b>$x$ & 'é'"
MEASURES = ["mean_fd", "kept_minutes", "dof_left", "coverage", "likeness"]
HIGH_MOTION_RUN = "sub-001_task-rest"
SHORT_RUN = "sub-002_task-rest"
LOW_COVERAGE_RUN = "sub-003_task-rest"
DISSIMILAR_RUN = "sub-004_task-rest"
MOTION_EXCLUDED_RUN = "sub-005_task-rest"
SCRUBBING_EXCLUDED_RUN = "sub-006_task-rest"
LONG_SECOND_RUN = "sub-007_task-rest_run-2"


def create_quality_dataset(directory):
    """Return a dataset in which `simple` has residual motion, and each run's expected measures."""
    phenotypes = make_phenotypes(30, sites=("A", "B"))
    phenotypes.loc[26:, "site"] = MARKUP_SITE
    dataset, rng = create_dataset(directory, phenotypes), np.random.default_rng(1)
    participants_by_run = {f"{label}_task-rest": label for label in phenotypes["participant_id"]}
    participants_by_run[LONG_SECOND_RUN] = "sub-007"
    rows = []
    for run, participant_id in participants_by_run.items():
        mean_fd = {HIGH_MOTION_RUN: 0.5, MOTION_EXCLUDED_RUN: 0.9}.get(run, rng.uniform(0.05, 0.2))
        volume_count = {SHORT_RUN: 70, LONG_SECOND_RUN: 150}.get(run, 120)
        effect = 0 if run == DISSIMILAR_RUN else 1.5
        for strategy in ("simple", "scrubbing"):
            values = simulate_time_series(rng, effect, volume_count, 12)
            values += (strategy == "simple") * 6 * mean_fd * rng.standard_normal((volume_count, 1))
            coverage = rng.uniform(0.9, 1, 12)
            if run == LOW_COVERAGE_RUN:
                values[:, -2:], coverage[-2:] = np.nan, 0
            is_too_short = run == SCRUBBING_EXCLUDED_RUN and strategy == "scrubbing"
            dataset.add_run(
                participant_id,
                values,
                strategy,
                {"run": "2"} if run == LONG_SECOND_RUN else {},
                regions=REGIONS,
                coverage=tuple(coverage),
                exclusion="too short" if is_too_short else None,
                mean_fd=mean_fd,
                dof_lost=len(run),
                residual_dof=volume_count - 30,
            )
            rows.append(
                {
                    "participant_id": participant_id,
                    "run": run,
                    "strategy": strategy,
                    "mean_fd": mean_fd,
                    "dof_lost": len(run),
                    "dof_left": volume_count - 30,
                    "volumes": volume_count,
                    "kept_minutes": volume_count / 30,
                    "coverage": coverage.mean(),
                    "edges": np.corrcoef(values.T)[EDGE_INDICES],
                    "included": run != MOTION_EXCLUDED_RUN and not is_too_short,
                }
            )
    return dataset, pd.DataFrame(rows).merge(phenotypes)


def select_strategy(run_table, strategy):
    """Return the rows of `run_table` for `strategy`, indexed and sorted by run name."""
    return run_table[run_table["strategy"] == strategy].set_index("run").sort_index()


def assess_dataset(dataset, **options):
    return asd.assess_quality(
        dataset.output_directory, bids_dir=dataset.bids_directory, nprocs=1, **options
    )


def extract_main_text(html):
    """Return the text of the `main` element, with single spaces between words."""
    return " ".join(BeautifulSoup(html, "html.parser").main.get_text(" ").split())
