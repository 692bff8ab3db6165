"""Simulated cohorts, written as the participant level writes them."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import asd_bidsapp as asd
from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.cli.run import main
from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord
from asd_bidsapp.io.derivatives.timeseries import write_run

PLANTED_EDGES = [(0, 1), (2, 5), (3, 9)]
QUICK_OPTIONS = ("--folds", 5, "--repeats", 1)
RIDGE_OPTIONS = ("--models", "ridge", *QUICK_OPTIONS, "--permutations", 99)


def make_regions(n_regions=24, atlas="Toy", centres=False):
    coordinates = np.random.default_rng(0).uniform(-50, 50, (n_regions, 3))
    return Regions(
        atlas=atlas,
        identity=atlas,
        names=tuple(f"r{index}" for index in range(n_regions)),
        centres=tuple(tuple(point) if centres else None for point in coordinates),
        systems=tuple(["frontal", "parietal", "temporal"][index % 3] for index in range(n_regions)),
    )


def simulate_time_series(rng, effect, n_volumes=80, n_regions=24):
    """Return correlated noise in which `effect` couples the `PLANTED_EDGES`."""
    values = rng.standard_normal((n_volumes, n_regions)) + 0.5 * rng.standard_normal((n_volumes, 1))
    for pair in PLANTED_EDGES:
        values[:, pair] += effect * rng.standard_normal((n_volumes, 1))
    return values


def make_phenotypes(n_subjects=60, sites=("A", "B", "C"), seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{index + 1:03}" for index in range(n_subjects)],
            "diagnosis": np.resize(["ASD", "control"], n_subjects),
            "site": np.resize(np.repeat(sites, 2), n_subjects),
            "age": rng.uniform(8, 30, n_subjects).round(1),
            "sex": rng.choice(["M", "F"], n_subjects),
        }
    )


@dataclass
class SimulatedDataset:
    """A BIDS directory with phenotypes, and an output directory with time series."""

    directory: Path
    phenotypes: pd.DataFrame

    @property
    def bids_directory(self):
        return self.directory / "bids"

    @property
    def output_directory(self):
        return self.directory / "out"

    @property
    def command(self):
        return self.bids_directory, self.output_directory, "group", "--nprocs", 1, "--device", "cpu"

    def save_phenotypes(self, phenotypes=None):
        self.bids_directory.mkdir(parents=True, exist_ok=True)
        table = self.phenotypes if phenotypes is None else phenotypes
        table.to_csv(self.bids_directory / "participants.tsv", sep="\t", index=False, na_rep="n/a")

    def add_run(self, participant_id, values, strategy="simple", entities=None, **fields):
        record = RunRecord(
            entities={
                "sub": participant_id.removeprefix("sub-"),
                "task": "rest",
                **(entities or {}),
            },
            regions=make_regions(values.shape[1]),
            denoising=Denoising(
                name=strategy, identity=strategy, options=("--denoise-strategy", strategy)
            ),
            settings={"MinCoverage": 0.5},
            methods="The series were simulated.",
            repetition_time=2.0,
            n_volumes=len(values),
            retained_volumes=tuple(range(len(values))),
            mean_fd=0.1,
            dof_lost=30,
        )
        write_run(self.output_directory, replace(record, **fields), values)

    def add_view(self, effect=0.8, seed=0, phenotypes=None, n_regions=24, **fields):
        """Write a run for each subject. `effect` is a scalar for the cases, or an array for all."""
        phenotypes = self.phenotypes if phenotypes is None else phenotypes
        rng = np.random.default_rng(seed)
        effects = effect if np.ndim(effect) else effect * (phenotypes["diagnosis"] == "ASD")
        for participant_id, subject_effect in zip(
            phenotypes["participant_id"], effects, strict=True
        ):
            motion = {"mean_fd": rng.uniform(0.05, 0.3)}
            self.add_run(
                participant_id,
                simulate_time_series(rng, subject_effect, n_regions=n_regions),
                **motion | fields,
            )
        return self

    def run_group_level(self, *options):
        assert main([str(argument) for argument in (*self.command, *options)]) == 0

    def load_study(self, **options):
        return asd.load_study(
            self.output_directory, bids_dir=self.bids_directory, nprocs=1, **options
        )

    def read_summary(self, label="main"):
        return json.loads((self.get_analysis_directory(label) / "results.json").read_text())

    def get_analysis_directory(self, label="main"):
        return self.output_directory / "group" / label

    def read_table(self, name, label="main"):
        return pd.read_csv(self.get_analysis_directory(label) / f"{name}.tsv", sep="\t")

    def read_cohort_table(self, label="main"):
        return self.read_table("cohort", label).set_index("participant_id")

    def read_metric(self, model, metric="auc", scheme="kfold", label="main"):
        return (
            self.read_table("metrics", label)
            .set_index(["model", "scheme"])
            .loc[(model, scheme), metric]
        )

    def read_report(self, label="main"):
        return (self.get_analysis_directory(label) / "report.html").read_text()


def create_dataset(directory, phenotypes=None):
    """Return a dataset that has phenotypes and no time series."""
    dataset = SimulatedDataset(directory, make_phenotypes() if phenotypes is None else phenotypes)
    dataset.save_phenotypes()
    return dataset
