"""Compare the preset models with each other, and across training set sizes."""

from benchmarks.reproduce.abide import Abide, format_intervals
from benchmarks.utils import print_table


def compare_presets(abide: Abide):
    read_table = abide.run_analysis("models", "--models dae ensemble ridge confounds --repeats 3")
    print_table(format_intervals(read_table("metrics"), ("accuracy", "auc", "auc_within_site")))
    print_table(read_table("comparisons").drop(columns="test"))


def compare_pretraining(abide: Abide):
    """Also compare `combined` with the confounds."""
    read_table = abide.run_analysis(
        "pairs", "--models dae mlp combined --schemes kfold --repeats 3"
    )
    print_table(format_intervals(read_table("metrics"), ("accuracy", "auc", "auc_within_site")))
    print_table(read_table("comparisons").drop(columns="test"))


def print_learning_curve(abide: Abide):
    read_table = abide.run_analysis("curve", "--models dae ridge --schemes kfold --learning-curve")
    print_table(read_table("learning_curve"))
