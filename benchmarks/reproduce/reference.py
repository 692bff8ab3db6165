"""Evaluate each site as a small target study, with the rest of ABIDE as the reference study."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import asd_bidsapp as asd
from asd_bidsapp.analysis.fitted_plan import FittedPlan
from asd_bidsapp.io.derivatives.sidecar import Denoising
from asd_bidsapp.io.derivatives.timeseries import write_run
from asd_bidsapp.stats.metrics import compute_metrics
from asd_bidsapp.study.reference import build_reference
from benchmarks.reproduce.abide import SEED, VIEW, Abide
from benchmarks.reproduce.degradations import simulate_multiband
from benchmarks.reproduce.shifts import HELD_OUT_SITES
from benchmarks.utils import print_table

REPEATS = 2
UNFILTERED_DENOISING = Denoising(
    name="simple", identity="simple", options=("--denoise-strategy", "simple")
)


def evaluate_abide_sites(abide: Abide):
    _evaluate_sites(abide.study, abide.study)


def evaluate_dparsf_sites(abide: Abide):
    """Use DPARSF time series for the target study, and C-PAC time series for the reference."""
    _evaluate_sites(abide.dparsf, abide.study)


def evaluate_multiband_sites(abide: Abide):
    """Evaluate each held-out site at TR = 2 s, and simulated at 0.8 s with no low-pass filter."""
    study, rng, rows = abide.load_view("CC200", "filt_noglobal"), np.random.default_rng(SEED), []
    (view,), cohort_table = study.views, study.to_cohort_table().query("included")
    phenotypes = cohort_table[["participant_id", "diagnosis", "site"]]
    reference_phenotypes = phenotypes[~phenotypes["site"].isin(HELD_OUT_SITES)]
    for site, repetition_time in product(HELD_OUT_SITES, (2.0, 0.8)):
        with TemporaryDirectory() as directory:
            study_directory = Path(directory)
            for subject_id in study.people.index[study.people["site"] == site]:
                subject_runs = study.runs_by_view[view][subject_id]
                record, values = subject_runs.records[0], subject_runs.time_series[0].load_values()
                if repetition_time != 2:
                    values = simulate_multiband(values, rng).values
                    record = replace(
                        record,
                        denoising=UNFILTERED_DENOISING,
                        repetition_time=repetition_time,
                        n_volumes=len(values),
                        retained_volumes=tuple(range(len(values))),
                    )
                write_run(study_directory / "out", record, values)
            phenotypes.to_csv(study_directory / "target.csv", index=False)
            reference_phenotypes.to_csv(study_directory / "reference.csv", index=False)
            target_study = asd.load_study(
                study_directory / "out",
                study_directory / "target.csv",
                reference=abide.output_directory,
                reference_phenotypes=study_directory / "reference.csv",
            )
            rows.append(
                _score_target_study(target_study, repeats=5).assign(site=site, tr=repetition_time)
            )
    scores = pd.concat(rows)
    print_table(scores.pivot(index=["site", "tr"], columns="model", values="auc").reset_index())


def _evaluate_sites(multisite_study, reference_study):
    scores = pd.concat(
        _evaluate_site(site, multisite_study, reference_study)
        for site in sorted(set(multisite_study.people["site"]))
    )
    print_table(scores.pivot(index="site", columns="model", values="auc").reset_index())
    mean_scores = scores.groupby("model", sort=False)[["auc", "balanced_accuracy", "brier"]].mean()
    print_table(mean_scores.reset_index())


def _evaluate_site(site, multisite_study: asd.Study, reference_study: asd.Study):
    target_study = _exclude_subjects(multisite_study, multisite_study.people["site"] != site)
    other_sites_study = _exclude_subjects(reference_study, reference_study.people["site"] == site)
    target_study = replace(
        target_study,
        reference=build_reference(target_study, other_sites_study, {target_study.views[0]: VIEW}),
    )
    return _score_target_study(target_study, REPEATS).assign(site=site)


def _score_target_study(target_study: asd.Study, repeats):
    plan = asd.plan_analysis(
        target_study, ["dae", "ridge"], seed=SEED, repeats=repeats, permutations=0
    )
    fitted_plan = FittedPlan(plan, asd.run_fits(plan))
    return pd.DataFrame(
        {"model": model.name}
        | compute_metrics(
            fitted_plan.gather_predictions(model, "kfold").values, target_study.get_sample()
        )
        for model in plan.models
    )


def _exclude_subjects(study: asd.Study, is_excluded):
    return study.exclude_subjects(pd.Series("another site", study.people.index[is_excluded]))
