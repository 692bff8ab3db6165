"""Evaluate saved models under distribution shift, on two held-out sites."""

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score, roc_auc_score

import asd_bidsapp as asd
from asd_bidsapp.estimators import load_model
from asd_bidsapp.timeseries.resampling import TimeSeries
from benchmarks.reproduce.abide import SEED, Abide
from benchmarks.reproduce.degradations import list_degradations
from benchmarks.utils import print_table

HELD_OUT_SITES = ("NYU", "USM")
MODELS = ("dae", "ridge")


def print_shifts(abide: Abide):
    study = abide.load_view("CC200", "filt_noglobal")
    models, held_out = _train_without_held_out_sites(study, "shifts"), _select_held_out(study)
    runs, labels = read_runs(study, held_out.index), held_out["label"]
    rng = np.random.default_rng(SEED)
    rows = [_score_models("None", models, runs, labels)]
    for name, degrade in list_degradations(get_centroids(study)).items():
        rows.append(_score_models(name, models, [degrade(run.values, rng) for run in runs], labels))

    regressed = abide.load_view("CC200", "filt_global")
    rows.append(
        _score_models(
            "Global signal regression", models, read_runs(regressed, held_out.index), labels
        )
    )
    common_subjects = held_out.index.intersection(abide.dparsf.people.index)
    for name, source in {"None": study, "Another pipeline": abide.dparsf}.items():
        rows.append(
            _score_models(
                f"DPARSF set: {name}",
                models,
                read_runs(source, common_subjects),
                labels[common_subjects],
            )
        )

    filtered = abide.load_sibling("ho")
    unfiltered = abide.load_view("HarvardOxford", "nofilt_noglobal")
    models, held_out = _train_without_held_out_sites(filtered, "shifts"), _select_held_out(filtered)
    for name, source in {"None": filtered, "Not band-passed": unfiltered}.items():
        runs = read_runs(source, held_out.index)
        rows.append(_score_models(f"Harvard-Oxford: {name}", models, runs, held_out["label"]))
    print_table(pd.DataFrame(rows))


def print_rejections(abide: Abide):
    """Count out-of-distribution rejections, for real scans of unseen sites and invalid inputs."""
    study, rng = abide.study, np.random.default_rng(SEED)
    model, held_out = (
        _train_without_held_out_sites(study, "rejections")["dae"],
        _select_held_out(study),
    )
    runs, labels = read_runs(study, held_out.index), held_out["label"]
    dparsf = abide.dparsf
    harvard_oxford = abide.load_view("HarvardOxford", "nofilt_noglobal")
    other_atlas = read_runs(harvard_oxford, held_out.index)
    inputs = {
        "NYU and USM": (runs, labels),
        "The DPARSF set": (read_runs(dparsf, dparsf.people.index), dparsf.people["label"]),
        "White noise": ([rng.standard_normal(run.values.shape) for run in runs], labels),
        "Regions shuffled": ([rng.permutation(run.values, axis=1) for run in runs], labels),
        "Regions reversed": ([run.values[:, ::-1] for run in runs], labels),
        "Harvard-Oxford, repeated to 200 columns": (
            [run.values[:, np.arange(200) % run.values.shape[1]] for run in other_atlas],
            labels,
        ),
    }
    rows = []
    for name, (subjects, diagnoses) in inputs.items():
        is_rejected = pd.Series(np.isnan(model.decision_function(subjects)), diagnoses.index)
        counts = is_rejected.groupby(diagnoses).agg(lambda flags: f"{flags.sum()} of {len(flags)}")
        rows.append({"input": name, "cases": counts[1], "controls": counts[0]})
    print_table(pd.DataFrame(rows))


def read_runs(study: asd.Study, subjects):
    """Return each subject's run as it is stored, with its repetition time."""
    selected_runs = (study.runs_by_view[study.views[0]][subject_id] for subject_id in subjects)
    return [
        TimeSeries(
            subject_runs.time_series[0].load_values(), subject_runs.records[0].repetition_time
        )
        for subject_runs in selected_runs
    ]


def get_centroids(study: asd.Study):
    return np.array(study.get_regions(study.views[0]).centres)


def _select_held_out(study: asd.Study):
    return study.people[study.people["site"].isin(HELD_OUT_SITES)]


def _train_without_held_out_sites(study: asd.Study, label):
    directory = study.output_directory / "group" / label
    if not directory.exists():
        training_study = study.exclude_subjects(
            pd.Series("held out", _select_held_out(study).index)
        )
        options = {"folds": 2, "repeats": 1, "permutations": 0, "seed": SEED}
        asd.cross_validate(training_study, list(MODELS), ["kfold"], **options).save(directory)
    return {name: load_model(directory / "models" / name) for name in MODELS}


def _score_models(name, models, subjects, labels):
    row = {"shift": name}
    for model_name, model in models.items():
        logits = model.decision_function(subjects)
        has_score = np.isfinite(logits)
        logits, true_labels = logits[has_score], labels.to_numpy(int)[has_score]
        specificity, sensitivity = recall_score(true_labels, logits > 0, average=None)
        auc = roc_auc_score(true_labels, logits)
        row |= {"n": len(logits), model_name: f"{auc:.3f}; {sensitivity:.2f}; {specificity:.2f}"}
    return row
