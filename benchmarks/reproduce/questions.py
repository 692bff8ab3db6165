"""Continuous targets, and the coverage of the projected learning curve."""

import numpy as np
import pandas as pd

import asd_bidsapp as asd
from benchmarks.reproduce.abide import SEED, Abide, format_intervals
from benchmarks.utils import print_table

DRAW_COUNT, DRAW_SIZE = 10, 250


def predict_targets(abide: Abide):
    """Predict real variables, and two made-up ones: a permuted age, and a site effect."""
    rng, subjects = np.random.default_rng(SEED), abide.study.people
    made_up = subjects[["diagnosis", "site", "age", "sex", "mean_fd"]].assign(
        permuted=rng.permutation(subjects["age"]),
        site_effect=subjects.groupby("site")["age"].transform("mean")
        + rng.standard_normal(len(subjects)),
    )
    made_up_path = abide.output_directory.with_name("made-up.tsv")
    made_up.to_csv(made_up_path, sep="\t", index_label="participant_id", na_rep="n/a")
    options_by_target = {
        "AGE_AT_SCAN": "",
        "FIQ": "",
        "ADOS_TOTAL": "--where diagnosis=ASD --schemes kfold",
        "permuted": f"--phenotypes {made_up_path} --schemes kfold",
        "site_effect": f"--phenotypes {made_up_path} --schemes kfold",
    }
    for name, options in options_by_target.items():
        read_table = abide.run_analysis(name, f"--target-column {name} {options}")
        print_table(format_intervals(read_table("metrics"), ("r_within_site", "r", "mae")))


def check_projection(abide: Abide):
    """Project from each draw to four times its size, and compare with a cohort of that size."""
    rng = np.random.default_rng(SEED)

    def cross_validate_draw(size, **options):
        labels = rng.choice(abide.study.people.index, size, replace=False)
        return asd.cross_validate(
            abide.study, "dae", ["kfold"], participant_label=labels, seed=SEED, repeats=1, **options
        )

    measured = cross_validate_draw(4 * DRAW_SIZE).metrics["auc_within_site"].item()
    curves = (
        cross_validate_draw(DRAW_SIZE, learning_curve=True).learning_curve
        for _ in range(DRAW_COUNT)
    )
    table = pd.concat(curve.tail(1) for curve in curves)
    is_inside = (table["auc_within_site_low"] <= measured) & (
        measured <= table["auc_within_site_high"]
    )
    print_table(table)
    print(
        f"{(is_inside & table['is_projected']).sum()} intervals hold the measured {measured:.3f}."
    )
