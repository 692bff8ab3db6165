"""The metrics and tests of an analysis: confounds, correlations, permutations and QC-FC."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from asd_bidsapp.analysis.fit import prepare_adaptation
from asd_bidsapp.analysis.fitted_plan import FittedPlan, get_model_logits
from asd_bidsapp.analysis.plan import PermutationPlan, has_closed_form
from asd_bidsapp.io.derivatives.summary import (
    Confound,
    ConfoundAssociations,
    Correlation,
    MotionSummary,
    Permutations,
)
from asd_bidsapp.models.linear import Ridge
from asd_bidsapp.models.predictor import apply_layers
from asd_bidsapp.stats.confounds import (
    MotionEffects,
    compute_association,
    compute_confound_effect,
    compute_qcfc,
    compute_rank_association,
)
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE
from asd_bidsapp.stats.metrics import CROSS_VALIDATION_INFLATION
from asd_bidsapp.stats.permutation import PermutationTest, compute_permutation_test
from asd_bidsapp.stats.predictions import Predictions, PredictionsByModel, compute_subgroup_metrics
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.target import CASE, CONTROL, BinaryTarget
from asd_bidsapp.study.confounds import encode_varying_confounds, list_diagnosis_columns
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.variables import to_cohort_column, to_variable_name
from asd_bidsapp.study.views import View
from asd_bidsapp.utils.parallel import map_in_threads

EXTERNAL_SCHEME = "external"
"""The scheme of a saved model that is applied to another cohort."""
CONFOUNDS_TESTED_IN_CONTROLS = ("mean_fd", "age")


def build_metrics_table(predictions: PredictionsByModel, study: Study, seed: int) -> pd.DataFrame:
    """Return `metrics.tsv`: one row for each model and scheme. `seed` is for the bootstrap."""
    sample = study.get_sample()

    def compute_row(key: tuple[str, str]) -> dict[str, object]:
        (model_name, scheme), model_predictions = key, predictions[key]
        test_sample, inflation = sample[model_predictions.rows], _get_variance_inflation(scheme)
        metrics = study.target.summarise_metrics(
            model_predictions.values, test_sample, seed, inflation
        )
        return {"model": model_name, "scheme": scheme, **metrics}

    return pd.DataFrame(map_in_threads(compute_row, predictions, study.options.worker_count))


def build_subgroups_table(
    predictions_by_scheme: Mapping[str, Predictions], study: Study, seed: int
) -> pd.DataFrame:
    """Return `subgroups.tsv`: one model's metrics for each scheme and subgroup."""
    # Within a third of its own range, a target would correlate poorly with any prediction.
    subjects = study.people.assign(**dict.fromkeys(study.restated_confounds, np.nan))
    rows = [
        {"scheme": scheme, **row}
        for scheme, predictions in predictions_by_scheme.items()
        for row in compute_subgroup_metrics(
            predictions,
            study.get_sample(),
            subjects,
            seed,
            _get_variance_inflation(scheme),
            study.target,
        )
    ]
    return pd.DataFrame(rows, columns=None if rows else ["scheme", "factor", "level", "n"])


def compute_confound_associations(
    scheme: str, predictions: Predictions, study: Study
) -> ConfoundAssociations:
    """Test each confound against the target, and a model's scores adjusted for the confounds.

    Each confound's `title` is its column name, which the report replaces with a label.
    """
    target, sample = study.target, study.get_sample()[predictions.rows]
    scores, subjects = predictions.compute_mean_scores(target), study.people.iloc[predictions.rows]
    measures = encode_varying_confounds(study, subjects).filter(regex="^(?!diagnosis=)")
    is_binary, inflation = isinstance(target, BinaryTarget), _get_variance_inflation(scheme)

    def correlate_with_target(columns: list[str], adjusted_sample: Sample = sample) -> Correlation:
        result = compute_association(
            scores, sample.labels, adjusted_sample, measures[columns], inflation
        )
        return Correlation(result.correlation, result.p)

    def correlate_in_controls(name: str) -> Correlation | None:
        if not (is_binary and name in CONFOUNDS_TESTED_IN_CONTROLS):
            return None
        is_control = sample.labels == CONTROL
        measure = measures[name][is_control]
        result = compute_rank_association(scores[is_control], measure, sample[is_control])
        return Correlation(result.correlation, result.two_sided_p)

    def build_confound(name: str, effect: float, p: float, adjusted: Correlation) -> Confound:
        return Confound(
            name=name,
            title=to_variable_name(name),
            auc=effect if is_binary else None,
            r=None if is_binary else effect,
            p=p,
            adjusted_correlation=adjusted,
            among_controls=correlate_in_controls(name),
        )

    confounds, fully_stratified_sample = [], sample
    for name, levels in _iterate_varying_levels(subjects, ["site", "protocol"]):
        effect, p = target.compute_stratum_effect(sample.labels, levels)
        confounds.append(build_confound(name, effect, p, correlate_with_target([])))
    for name, levels in _iterate_varying_levels(subjects, list_diagnosis_columns(study)):
        stratum_means = pd.Series(sample.labels).groupby(sample.strata).transform("mean").to_numpy()
        effect, p = target.compute_stratum_effect(sample.labels - stratum_means, levels)
        # The diagnoses may differ in the target by another amount at each site.
        fully_stratified_sample = replace(sample, strata=sample.strata + "\t" + levels)
        adjusted = correlate_with_target([], fully_stratified_sample)
        confounds.append(build_confound(name, effect, p, adjusted))
    for name in measures:
        effect, p = compute_confound_effect(measures[name], sample, target)
        level_counts = measures[name].value_counts()
        if len(level_counts) == 2 and level_counts.min() < MIN_GROUP_SIZE:
            effect = np.nan  # it would disclose the labels of the smaller level
        confounds.append(build_confound(name, effect, p, correlate_with_target([name])))
    return ConfoundAssociations(
        scheme=scheme,
        confounds=confounds,
        adjusted_correlation=correlate_with_target(list(measures), fully_stratified_sample),
    )


def build_correlations_table(predictions: Predictions | None, study: Study) -> pd.DataFrame:
    """Return `correlations.tsv`: the scores against each `--correlate` column, among the cases.

    The table is empty without `predictions` or without `--correlate`.
    """
    if predictions is None or not study.options.correlate:
        return pd.DataFrame()
    sample = study.get_sample()[predictions.rows]
    is_case, rows = sample.labels == CASE, []
    for name in dict.fromkeys(study.options.correlate):
        measure = study.people[to_cohort_column(name)].iloc[predictions.rows[is_case]]
        result = compute_rank_association(
            predictions.compute_mean_scores(study.target)[is_case], measure, sample[is_case]
        )
        counts = {"n": measure.count(), "n_missing": measure.isna().sum()}
        rows.append({"column": name, **counts, "r": result.correlation, "p": result.two_sided_p})
    table = pd.DataFrame(rows)
    p_values = table["p"].dropna()
    table["p_holm"] = pd.Series(
        multipletests(p_values, method="holm")[1] if len(p_values) else [], p_values.index, float
    )
    table.attrs["columns"] = {
        "column": "Of the phenotypes.",
        "n": "The cases who have a value.",
        "n_missing": "The cases who have none.",
        "r": "The rank correlation with the primary model's out-of-fold score, given the site.",
        "p_holm": "p after Holm's correction over these columns.",
    }
    return table


def _iterate_varying_levels(
    subjects: pd.DataFrame, names: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the values of each categorical column in `names` that varies."""
    for name in names:
        levels = subjects[name].fillna("unknown").to_numpy(str)
        if len(set(levels)) > 1:
            yield name, levels


def _get_variance_inflation(scheme: str) -> float:
    """Return the variance factor that allows for dependence between cross-validated scores."""
    return 1.0 if scheme == EXTERNAL_SCHEME else CROSS_VALIDATION_INFLATION


def run_permutation_test(
    fitted_plan: FittedPlan,
) -> tuple[PermutationTest, Permutations] | tuple[None, None]:
    """Return the planned permutation test and its summary; (None, None) if none was planned."""
    plan, permutations = fitted_plan.plan, fitted_plan.plan.permutation_plan
    if permutations is None:
        return None, None
    splits = [plan.splits[index] for index in permutations.split_indices]
    scorer = _make_permutation_scorer(fitted_plan, permutations)
    split_scores = map_in_threads(
        scorer, permutations.split_indices, plan.study.options.worker_count
    )
    test_scores = (scores[split.test] for scores, split in zip(split_scores, splits, strict=True))
    test = compute_permutation_test(
        test_scores, permutations.labels, plan.study.get_sample(), splits, plan.study.target
    )
    return test, Permutations(
        model=permutations.model.name, count=permutations.count, observed=test.observed, p=test.p
    )


def _make_permutation_scorer(
    fitted_plan: FittedPlan, permutations: PermutationPlan
) -> Callable[[int], np.ndarray]:
    """Return a function from a split index to scores of shape (n_subjects, 1 + n_permutations)."""
    planned_model, member = permutations.model, permutations.model.members[0]

    def stack_refitted_logits(split_index: int) -> np.ndarray:
        return np.column_stack(
            [
                fitted_plan.select_refit(permutation_index).compute_logits(
                    planned_model, split_index
                )
                for permutation_index in range(1 + permutations.count)
            ]
        )

    def solve_ridge(split_index: int) -> np.ndarray:
        task, ridge = fitted_plan.get_task(member, split_index), cast(Ridge, member.classifier)
        features = task.build_training_set(worker_count=1)[0].features
        labels = permutations.labels[task.rows]
        space, layer, _ = ridge.solve(
            features, task.rows, labels, task.groups, task.target, task.strata
        )
        return apply_layers([layer], space.coordinates)

    if not has_closed_form(planned_model):
        return stack_refitted_logits
    initial_state = fitted_plan.get_task(member, None).initial_state
    if initial_state is None:
        return solve_ridge

    adaptation = prepare_adaptation(initial_state, fitted_plan.plan.study.options.worker_count)
    initial_logits = get_model_logits(planned_model, fitted_plan.get_result(initial_state))

    def solve_adaptation(split_index: int) -> np.ndarray:
        task = fitted_plan.get_task(member, split_index)
        labels = permutations.labels[task.rows]
        return adaptation.fit(initial_logits, task.rows, labels, task.strata, task.groups).logits

    return solve_adaptation


def measure_residual_motion(
    study: Study, view: View, pearson_edges: np.ndarray
) -> tuple[MotionEffects, MotionSummary] | tuple[None, None]:
    """Return the QC-FC correlations of `pearson_edges` and their summary.

    The correlations are adjusted for site, protocol, age and sex. Return (None, None) if the
    motion data do not allow them to be computed.
    """
    subjects, sample = study.people, study.get_sample()
    mean_fd = subjects["mean_fd"].where(study.has_view(view)[: len(subjects)]).to_numpy()
    demographics = encode_varying_confounds(study, subjects).filter(["age", "sex"])
    centres = np.array([centre or (np.nan,) * 3 for centre in study.get_regions(view).centres])
    effects = compute_qcfc(pearson_edges, mean_fd, sample.strata, demographics, centres)
    if effects is None:
        return None, None
    strata = [name for name in ("site", "protocol") if subjects[name].nunique(dropna=False) > 1]
    return effects, MotionSummary(
        covariates=[*strata, *demographics],
        median_absolute=effects.median_absolute,
        significant_fraction=effects.significant_fraction,
        distance_dependence=effects.distance_dependence,
    )
