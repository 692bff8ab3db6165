"""Feature importance of one model, by edge, by pair of networks and by region.

Edges are ranked by their covariance with the model's output.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from asd_bidsapp.analysis.fitted_plan import FittedPlan
from asd_bidsapp.analysis.model_grid import PlannedModel
from asd_bidsapp.analysis.replications import get_explain_function
from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.regions import describe_network_source
from asd_bidsapp.io.derivatives.summary import ExplanationSummary
from asd_bidsapp.reports.group import Appendix, ExplainedFit
from asd_bidsapp.stats.haufe import (
    compute_edge_stability,
    compute_haufe_pattern,
    compute_haufe_patterns,
    flag_top_edges,
)
from asd_bidsapp.stats.permutation import (
    NETWORK_PERMUTATION_COUNT,
    average_network_pairs,
    compare_network_pairs,
)
from asd_bidsapp.stats.target import CASE, CONTROL, ContinuousTarget
from asd_bidsapp.study.confounds import encode_varying_confounds
from asd_bidsapp.study.study import Study
from asd_bidsapp.timeseries.connectivity import Recipe, get_edge_indices

MAX_NETWORKS = 40
NETWORK_COLUMN_DESCRIPTIONS = {
    "n_edges": "The number of edges between the two networks, or within one.",
    "haufe": "The mean Haufe pattern of those edges.",
    "strength": "Their sum, over the square root of their number. It compares pairs of any size.",
    "r": "The partial correlation of the pair's mean edge with the target, given the confounds.",
    "p": "Of r, two-sided, from permutations of the target within sites.",
    "p_corrected": "p, corrected over all the pairs by the largest r of each shuffle.",
}
REGION_COLUMN_DESCRIPTIONS = {
    "index": "The region's place in the atlas, from 1.",
    "region": "The region.",
    "network": "Its functional network.",
    "system": "Its lobe or nucleus, or its group in the atlas's own table.",
    **dict.fromkeys("xyz", "Of its centre, in MNI millimetres."),
    "strength": "The root mean square of the Haufe pattern over its edges.",
    "haufe": "The mean Haufe pattern of its edges.",
    "n_top_edges": "How many of its edges are in the top 5%.",
}


def build_network_table(
    pattern: np.ndarray,
    edges: np.ndarray,
    rows: np.ndarray,
    regions: Regions,
    study: Study,
    seed: int,
) -> pd.DataFrame:
    """Return `networks.tsv`: one row for each pair of networks, by decreasing absolute `r`.

    Parameters
    ----------
    pattern : ndarray of shape (n_edges,)
        The Haufe pattern.
    edges : ndarray of shape (n_subjects, n_edges)
        The connectomes, whose mean over each pair of networks is tested against the target.
    rows : ndarray
        Indices of the subjects in that test.
    regions : Regions
        The regions of the atlas, with their networks.
    study : Study
        The source of the labels and confounds.
    seed : int
        Seed of the permutations.
    """
    network_names, network_indices = np.unique(_pool_small_networks(regions), return_inverse=True)
    network_count = len(network_names)
    edge_networks = np.sort(
        network_indices[np.array(get_edge_indices(len(network_indices)))], axis=0
    )
    pair_codes, pair_indices = np.unique(
        edge_networks[0] * network_count + edge_networks[1], return_inverse=True
    )
    edge_counts, pattern_sums = np.bincount(pair_indices), np.bincount(pair_indices, pattern)
    confounds = encode_varying_confounds(study, study.people.iloc[rows])
    mean_edges = average_network_pairs(edges, pair_indices)[rows]
    tests = compare_network_pairs(mean_edges, study.get_sample()[rows], confounds, seed)
    table = pd.DataFrame(
        {
            "network_1": network_names[pair_codes // network_count],
            "network_2": network_names[pair_codes % network_count],
            "n_edges": edge_counts,
            "haufe": pattern_sums / edge_counts,
            "strength": pattern_sums / np.sqrt(edge_counts),
            "r": tests.correlation,
            "p": tests.p,
            "p_corrected": tests.p_corrected,
        }
    ).sort_values("r", key=abs, ascending=False, kind="stable")
    table.attrs["columns"] = NETWORK_COLUMN_DESCRIPTIONS
    return table


def _pool_small_networks(regions: Regions) -> np.ndarray:
    """Return each region's network, with all but the `MAX_NETWORKS` largest replaced by "other".

    Otherwise a label table with one network for each region would give one pair for each edge.
    """
    networks = pd.Series(regions.networks)
    largest_networks = networks.value_counts().index[:MAX_NETWORKS]
    return networks.where(networks.isin(largest_networks), "other").to_numpy(str)


def build_region_table(pattern: np.ndarray, regions: Regions) -> pd.DataFrame:
    """Return `regions.tsv`: the Haufe `pattern`, summarised over the edges of each region."""
    endpoints, edges_per_region = get_edge_indices(len(regions.names)), len(regions.names) - 1

    def sum_by_region(edge_values: np.ndarray) -> np.ndarray:
        return np.bincount(np.concatenate(endpoints), np.tile(edge_values, 2))

    centres = np.array([centre or (np.nan,) * 3 for centre in regions.centres])
    table = pd.DataFrame(
        {
            "index": np.arange(1, len(regions.names) + 1),
            "region": regions.names,
            "network": regions.networks,
            "system": regions.systems,
            **dict(zip("xyz", centres.T, strict=True)),
            "strength": np.sqrt(sum_by_region(pattern**2) / edges_per_region),
            "haufe": sum_by_region(pattern) / edges_per_region,
            "n_top_edges": sum_by_region(flag_top_edges(pattern)).astype(int),
        }
    )
    table.attrs["columns"] = REGION_COLUMN_DESCRIPTIONS
    return table


SUMMARY_ROW_COUNT = 12
"""Number of top edges, and of top regions, in `results.json`."""
PATTERN_BATCH_SIZE = 10
"""Number of splits whose Haufe patterns are computed together."""


@dataclass(frozen=True)
class FeatureImportance:
    """The feature importance of one model, by edge, pair of networks and region."""

    summary: ExplanationSummary
    regions: Regions
    tables: dict[str, pd.DataFrame]
    """The tables "edges", "networks" and "regions". The first is indexed by edge index."""


def compute_feature_importance(
    planned_model: PlannedModel,
    fitted_plan: FittedPlan,
    pearson_edges: np.ndarray,
    edge_columns: Mapping[str, np.ndarray],
) -> FeatureImportance:
    """Compute a model's Haufe pattern in its first view, and its stability over the folds.

    `pearson_edges`, of shape (n_subjects, n_edges), are used if the features are not edges.
    `edge_columns` are added to the table of edges.
    """
    plan, study, member = fitted_plan.plan, fitted_plan.plan.study, planned_model.members[0]
    has_data, labels = study.has_view(member.view), study.get_sample(study.usable_subjects).labels
    training_rows = np.flatnonzero(has_data & study.target.is_labelled(labels))
    recipe, edges = Recipe("pearson"), pearson_edges
    if member.recipe and member.recipe.produces_edges:
        inputs = plan.get_inputs(member.view, member.recipe)
        features, _ = inputs.compute_fold_features(training_rows, study.options.worker_count)
        recipe, edges = member.recipe, features.values

    pattern = compute_haufe_pattern(
        edges, training_rows, fitted_plan.compute_logits(planned_model, None)
    )
    split_indices = plan.get_split_indices(plan.schemes[0])
    top_counts, same_sign_counts = np.zeros((2, len(pattern)))
    for start in range(0, len(split_indices), PATTERN_BATCH_SIZE):
        batch = split_indices[start : start + PATTERN_BATCH_SIZE]
        fold_rows = [np.intersect1d(plan.splits[index].train, training_rows) for index in batch]
        fold_logits = [fitted_plan.compute_logits(planned_model, index) for index in batch]
        fold_patterns = compute_haufe_patterns(edges, fold_rows, fold_logits)
        top_counts += sum(map(flag_top_edges, fold_patterns))
        same_sign_counts += (np.sign(fold_patterns) == np.sign(pattern)).sum(axis=0)

    regions = study.get_regions(member.view)
    condition = (
        f"with higher {study.target.name}"
        if isinstance(study.target, ContinuousTarget)
        else f"in {study.case_name}"
    )
    directions = [f"lower {condition}", f"higher {condition}"]
    edge_table = _build_edge_labels(regions).assign(
        haufe=pattern,
        direction=pd.Categorical.from_codes((pattern > 0).astype(int), directions),
        stability=top_counts / len(split_indices),
        sign_agreement=same_sign_counts / len(split_indices),
    )

    final = fitted_plan.select_results(planned_model, None).get(member)
    has_edge_inputs = recipe == member.recipe and not member.transforms
    if has_edge_inputs and final and final.predictor and final.feature_weights is not None:
        fold_results = [
            fitted_plan.select_results(planned_model, index).get(member) for index in split_indices
        ]
        fold_weights = [
            result.feature_weights
            for result in fold_results
            if result and result.feature_weights is not None
        ]
        edge_table["weight_product"] = final.feature_weights
        edge_table["weight_stability"] = compute_edge_stability(
            fold_weights or [final.feature_weights]
        )

    edge_table = edge_table.assign(**edge_columns)
    edge_table = edge_table.iloc[np.argsort(-np.abs(pattern), kind="stable")]
    edge_table.insert(0, "rank", np.arange(1, len(edge_table) + 1))
    network_table = build_network_table(
        pattern, edges, training_rows, regions, study, plan.options.random_seed
    )
    region_table = build_region_table(pattern, regions)
    summary = ExplanationSummary(
        model=planned_model.name,
        view=str(member.view),
        edges=recipe.title,
        top_edges=edge_table.head(SUMMARY_ROW_COUNT).to_dict("records"),
        top_regions=region_table.nlargest(SUMMARY_ROW_COUNT, "strength").to_dict("records"),
        networks=network_table.to_dict("records"),
        network_source=describe_network_source(regions),
        n_permutations=NETWORK_PERMUTATION_COUNT,
    )
    tables = {"edges": edge_table, "networks": network_table, "regions": region_table}
    return FeatureImportance(summary, regions, tables)


def explain_weights(planned_model: PlannedModel, fitted_plan: FittedPlan) -> Appendix | None:
    """Return the model's report section on its final weights, if they are weights of edges."""
    study, member = fitted_plan.plan.study, planned_model.members[0]
    explain = get_explain_function(planned_model.model)
    final = fitted_plan.select_results(planned_model, None).get(member)
    has_edge_inputs = member.recipe and member.recipe.produces_edges and not member.transforms
    if (
        not (explain and has_edge_inputs and final and final.predictor)
        or final.feature_weights is None
    ):
        return None

    labels = study.get_sample().labels
    rows = np.flatnonzero(study.has_view(member.view)[: len(labels)])

    @cache  # the model's own edges may be the Pearson edges
    def compute_class_means(recipe: Recipe | None) -> np.ndarray:
        inputs = fitted_plan.plan.get_inputs(member.view, recipe)
        edges = inputs.compute_fold_features(rows, study.options.worker_count)[0].values
        return np.array(
            [edges[rows[labels[rows] == label]].mean(axis=0) for label in (CONTROL, CASE)]
        )

    return explain(
        ExplainedFit(
            model_name=planned_model.name,
            predictor=final.predictor,
            weights=final.feature_weights,
            class_edges=compute_class_means(member.recipe),
            class_correlations=compute_class_means(Recipe("pearson")),
            regions=study.get_regions(member.view),
            case_name=study.case_name,
            control_name=study.control_name,
            seed=fitted_plan.plan.options.random_seed,
        )
    )


def _build_edge_labels(regions: Regions) -> pd.DataFrame:
    """Return the region, system and network at both ends of each edge.

    The columns are categorical, because a large atlas has millions of edges.
    """
    first_indices, second_indices = get_edge_indices(len(regions.names))
    names, systems = pd.Categorical(regions.names), pd.Categorical(regions.systems)
    networks = pd.Categorical(regions.networks)
    return pd.DataFrame(
        {
            "region_1": names[first_indices],
            "region_2": names[second_indices],
            "system_1": systems[first_indices],
            "system_2": systems[second_indices],
            "network_1": networks[first_indices],
            "network_2": networks[second_indices],
        }
    )
