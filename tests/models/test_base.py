"""The random numbers of a training set."""

import numpy as np

from tests.support.classifiers import make_classification, make_training_set


def draw_number(values, labels, rows):
    return make_training_set(values, labels, rows).create_rng("purpose").random()


def test_rng_depends_only_on_training_subjects():
    values, labels = make_classification(180, effect=1.6)
    other_labels, first_rows, second_rows = np.arange(180) % 2, np.arange(60), np.arange(60, 120)
    first_number = draw_number(values, other_labels, first_rows)
    assert first_number != draw_number(values, other_labels, second_rows)
    assert first_number == draw_number(values, labels, first_rows)
    # The same subjects in other rows, with a rounding error.
    shifted_values = values[60:] * (1 + 1e-7)
    expected = draw_number(values, labels, second_rows)
    assert draw_number(shifted_values, labels, first_rows) == expected
