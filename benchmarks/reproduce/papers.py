"""Reproduce the tables of Heinsfeld's dissertation and of Yin et al."""

from dataclasses import replace

from asd_bidsapp.models.decomposition import Features, fit_pca
from asd_bidsapp.models.heinsfeld import HEINSFELD_FAST_NETWORK, HEINSFELD_PAPER_NETWORK
from asd_bidsapp.models.neural.autoencoder import INPUT_RMS
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from asd_bidsapp.stats.comparisons import compare_models
from asd_bidsapp.timeseries.connectivity import Recipe
from benchmarks.reproduce.abide import SEED, Abide, format_intervals
from benchmarks.utils import print_table

PAPER_SCHEDULE_OPTIONS = "--models heinsfeld-dae heinsfeld-mlp --schedule paper --schemes kfold"
SHORT_PAPER_SCHEDULE_CLASSIFIER = NetworkClassifier(
    HEINSFELD_PAPER_NETWORK.replace_epochs([20, 50, 25])
)


class FullWidthClassifier:
    """The fast schedule with masking noise on all edges, centred and scaled as for the PCA."""

    def fit_many(self, training_sets, runtime):
        return NetworkClassifier(replace(HEINSFELD_FAST_NETWORK, space="raw")).fit_many(
            map(self._scale_features, training_sets), runtime
        )

    def _scale_features(self, training_set):
        space = fit_pca(training_set.features, training_set.rows)
        factor = INPUT_RMS / space.coordinates[training_set.rows].std()
        values = (training_set.features.values - space.compute_centre()) * factor
        return replace(training_set, features=Features(values))


def replicate_heinsfeld(abide: Abide):
    read_table = abide.run_analysis("heinsfeld", "--models heinsfeld --schemes kfold")
    print_table(
        format_intervals(
            read_table("metrics"), ("accuracy", "sensitivity", "specificity", "f1", "auc")
        )
    )
    print_table(read_table("comparisons").drop(columns="test"))
    print(f"The relevant set has {read_table('edges')['relevant'].sum():,} edges.")


def replicate_paper_schedule(abide: Abide):
    """Measure the effect of pretraining with the dissertation's schedule. Takes days on a CPU."""
    read_table = abide.run_analysis("literal", PAPER_SCHEDULE_OPTIONS)
    print_table(
        format_intervals(
            read_table("metrics"), ("accuracy", "sensitivity", "specificity", "f1", "auc")
        )
    )
    print_table(read_table("comparisons").drop(columns="test"))


def compare_full_width(abide: Abide):
    """Compare the fast schedule with networks that mask all 19,900 edges."""
    networks = {
        "fast": NetworkClassifier(HEINSFELD_FAST_NETWORK),
        "fast, at full width": FullWidthClassifier(),
        "literal": SHORT_PAPER_SCHEDULE_CLASSIFIER,
    }
    predictions = {
        name: abide.cross_validate(network, Recipe("pearson"), abide.make_splits(4))
        for name, network in networks.items()
    }
    print_table(format_intervals(abide.tabulate_metrics(predictions)))
    predictions_by_scheme = {
        (name, "kfold"): model_predictions for name, model_predictions in predictions.items()
    }
    print_table(
        compare_models(predictions_by_scheme, "fast", abide.sample, SEED, abide.study.target)
    )


def replicate_yin_on_cc200(abide: Abide):
    _replicate_yin(
        abide, "yin-cc200", "--repeats 10 --atlases CC200 --denoise-strategy filt_global"
    )


def replicate_yin_on_harvard_oxford(abide: Abide):
    _replicate_yin(
        abide, "yin-ho", "--repeats 2 --atlases HarvardOxford --denoise-strategy filt_noglobal"
    )


def _replicate_yin(abide: Abide, label, options):
    read_table = abide.run_analysis(label, f"--models yin --schemes kfold {options}")
    for number in (1, 2, 3):
        print_table(read_table(f"yin_table{number}").filter(regex="condition|accuracy$|auc$"))
    reported_model_pattern = (
        "^yin-(dnn|mlp)(_threshold-0.2)?$|ae-.*-0.4$|tuned-cosine-knn_threshold-0.2"
    )
    metrics = read_table("metrics")
    print_table(format_intervals(metrics[metrics["model"].str.count(reported_model_pattern) > 0]))
    print_table(read_table("comparisons").query("model == 'yin-mlp'"))
