"""Run analyses of ABIDE, through the command or through internals that it does not expose."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

import asd_bidsapp as asd
from asd_bidsapp.models.amplitude import DampedFeatures
from asd_bidsapp.models.base import Runtime, TrainingSet
from asd_bidsapp.models.imputation import impute_edges
from asd_bidsapp.stats.metrics import summarise_metrics
from asd_bidsapp.stats.predictions import Predictions
from asd_bidsapp.stats.splits import Split, make_kfold_splits
from asd_bidsapp.study.views import View
from asd_bidsapp.timeseries.connectivity import Recipe
from asd_bidsapp.utils.resources import get_cpu_limit
from benchmarks.utils import APP

SEED = 101
"""Unused in development: the models were tuned with seeds 0 to 3, and inspected with seed 100."""
VIEW = View("CC200", "filtglobal")
RUNTIME = Runtime("auto", get_cpu_limit())


@dataclass
class Abide:
    input_directory: Path
    output_directory: Path

    def __post_init__(self):
        if not (self.output_directory / "group").exists():
            subprocess.run(
                [APP, self.input_directory, self.output_directory, "participant"], check=True
            )

    def run_analysis(self, label, options):
        """Run the group level unless `label` exists, and return a reader of its tables by name."""
        analysis_directory = self.output_directory / "group" / label
        if not analysis_directory.exists():
            arguments = f"{options} --random-seed {SEED} --analysis-label {label}".split()
            subprocess.run(
                [APP, self.input_directory, self.output_directory, "group", *arguments], check=True
            )
        return lambda table_name: pd.read_csv(analysis_directory / f"{table_name}.tsv", sep="\t")

    @cached_property
    def study(self) -> asd.Study:
        return self.load_view("CC200", "filt_global")

    @cached_property
    def dparsf(self) -> asd.Study:
        """The sites preprocessed with DPARSF, from the sibling directory `dparsf`."""
        return self.load_sibling("dparsf", window_length=self.study.window)

    def load_sibling(self, name, **options) -> asd.Study:
        """Load the study in the directory `name`, a sibling of `input_directory`."""
        input_directory, output_directory = (
            self.input_directory.with_name(name),
            self.output_directory.with_name(f"{name}-out"),
        )
        if not output_directory.exists():
            subprocess.run([APP, input_directory, output_directory, "participant"], check=True)
        return asd.load_study(output_directory, bids_dir=input_directory, **options)

    def load_view(self, atlas, strategy, **options) -> asd.Study:
        return asd.load_study(
            self.output_directory,
            bids_dir=self.input_directory,
            atlases=atlas,
            denoise_strategy=strategy,
            **options,
        )

    @cached_property
    def sample(self):
        return self.study.get_sample()

    def make_splits(self, fold_count, repeats=1):
        return make_kfold_splits(self.sample, self.sample.labels >= 0, fold_count, repeats, SEED)

    def iterate_training_sets(self, recipe: Recipe, splits: list[Split]):
        features, sample = self.study.compute_feature_matrix(VIEW, recipe), self.sample
        for rows in (split.train for split in splits):
            inputs, edge_means = features, None
            if recipe.marks_missing_edges:
                inputs, edge_means = impute_edges(features, rows)
            if recipe.damps_amplitude:
                inputs = DampedFeatures(inputs, rows, edge_means)
            yield TrainingSet(inputs, rows, sample.labels[rows], sample.groups[rows], SEED)

    def cross_validate(self, classifier, recipe, splits):
        fits = classifier.fit_many(self.iterate_training_sets(recipe, splits), RUNTIME)
        return Predictions.from_splits(splits, [fit.logits for fit in fits], self.study.target)

    def tabulate_metrics(self, predictions: dict[str, Predictions]):
        """Return rows like those of `metrics.tsv`, from the predictions of each model."""
        return pd.DataFrame(
            {
                "model": name,
                "scheme": "kfold",
                **summarise_metrics(model_predictions.values, self.sample, SEED),
            }
            for name, model_predictions in predictions.items()
        )


def format_intervals(metrics, metric_names=("accuracy", "auc")):
    format_cell = "{:.3f} ({:.3f} to {:.3f})".format
    cells = {
        name: list(map(format_cell, *(metrics[name + suffix] for suffix in ("", "_low", "_high"))))
        for name in metric_names
    }
    return metrics[["model", "scheme", "n"]].assign(**cells)
