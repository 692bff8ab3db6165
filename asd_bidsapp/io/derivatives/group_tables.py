"""Serialisation of group-level tables as TSV, with sidecars that describe their columns."""

import json

import pandas as pd

COLUMN_DESCRIPTIONS = {
    "participant_id": "The participant.",
    "diagnosis": "The name of the class; in cohort.tsv, else of the other diagnosis.",
    "site": "The site or scanner.",
    "included": "Whether the person was analysed.",
    "reason": "Why the person was left out, or has no probability.",
    "duplicate_of": "Other identifiers under which the same scan appears.",
    "resembles": "Others whose connectome is so alike that they may be this person or a relative.",
    "reference_match": "The reference study's identifiers of this participant, or of a relative. "
    "They were excluded from the reference.",
    "protocol": "How the person was scanned and processed, where that differs within a site.",
    "group": "People with one number, relatives or repeated scans, are never split.",
    "age": "Age, in the units of the phenotypes.",
    "sex": "Sex, as in the phenotypes.",
    "runs": "The number of usable runs.",
    "volumes": "Kept volumes, over the usable runs or, if there are none, the others.",
    "mean_fd": "Mean framewise displacement, in millimetres.",
    "dof_lost": "Degrees of freedom lost to denoising, averaged over runs.",
    "repetition_time": "In seconds, averaged over runs.",
    "empty_regions": "The most regions without signal in any usable run.",
    "runs_left_out": "Runs that were not usable, with their reasons, for a person who has others.",
    "unusual": "The measures in which the person is unlike the model's training data.",
    "model": "The model.",
    "scheme": "kfold: cross-validation. site: sites left out. external: a saved model.",
    "repeat": "The repeat of the folds, from 1.",
    "fold": "The test fold, from 1. Under the site scheme, the site's place in sorted order.",
    "probability": "Of being a case, at equal priors. No fold's model saw whom it scores.",
    "control_percentile": "The percentage of the controls' out-of-fold probabilities that are "
    "lower; ties count half. For a saved model, these are its training controls.",
    "observed": "The value of the target in the phenotypes.",
    "predicted": "In the target's units. No fold's model saw whom it scores.",
    "r": "The Pearson correlation of the predicted with the observed values.",
    "r_within_site": "r after subtracting the mean of each site and protocol from both values.",
    "r_within_site_p": "One-sided: under 0.025 exactly when the interval lies above 0.",
    "r2": "One minus the mean squared error over the variance of the observed values.",
    "mae": "The mean absolute error, in the target's units.",
    "n": "The number of people.",
    "n_cases": "The number of cases.",
    "accuracy": "The share of people called correctly; a probability of 0.5 or more calls a case.",
    "balanced_accuracy": "The mean of sensitivity and specificity.",
    "sensitivity": "The share of cases called cases.",
    "specificity": "The share of controls called controls.",
    "f1": "The harmonic mean of precision and sensitivity.",
    "auc": "The share of case-control pairs in which the case scores higher; ties count half.",
    "auc_within_site": "The AUC over the pairs whose two people share a site and a protocol.",
    "auc_within_site_p": "One-sided: under 0.025 exactly when the interval lies above 0.5.",
    "brier": "The mean squared error of the probabilities.",
    "factor": "What the people are divided by.",
    "level": "The subgroup. Those of fewer than five participants are pooled.",
    "reference": "The primary model, or the counterpart of combined or of a network's mlp.",
    "metric": "The metric that is compared, taken within each fold.",
    "test": "The statistical test, if there were enough folds or sites for one.",
    "n_folds": "The number of folds, over all repeats, in which the metric is defined.",
    "difference": "The model minus the reference, averaged over folds (over sites, by their size).",
    "p": "Two-sided.",
    "p_holm": "p after Holm's correction over the models, for this reference, scheme and metric.",
    "rank": "By the size of the Haufe pattern.",
    "region_1": "The edge's first region.",
    "region_2": "The edge's second region.",
    "system_1": "The first region's lobe or nucleus, or its group in the atlas's own table.",
    "system_2": "The same, of the second region.",
    "network_1": "The first functional network.",
    "network_2": "The second functional network.",
    "haufe": "The edge's covariance with the standardised output of the model fitted on everyone.",
    "direction": "Whether the edge is higher or lower in those with a high score.",
    "stability": "The share of folds in which the Haufe pattern puts the edge in its top 5%.",
    "sign_agreement": "The share of folds whose Haufe pattern has the same sign.",
    "weight_product": "Heinsfeld's F: the product of the model's weight matrices.",
    "weight_stability": "The share of folds in which F puts the edge in its top 5%.",
    "relevant": "Whether the edge is in Heinsfeld's relevant set.",
    "pipeline": "The atlas, strategy and connectome, where several were compared.",
    "condition": "The graph's threshold, or `chosen` on each training fold's validation part.",
}
SUFFIX_DESCRIPTIONS = {
    "_low": "The lower end of the 95% interval of {}.",
    "_high": "The upper end of the 95% interval of {}.",
    "_sd": "The standard deviation of {} over the repeats.",
    "_accuracy": "The accuracy of {}.",
    "_auc": "The AUC of {}.",
}


def encode_tsv(table: pd.DataFrame) -> bytes:
    """Serialise `table` as a BIDS TSV file, without its index."""
    cells = pd.DataFrame(
        {
            _escape_spreadsheet_formula(str(name)): _format_column(column)
            for name, column in table.items()
        }
    )
    return cells.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.8g").encode()


def encode_json(content: object) -> bytes:
    """Serialise `content` as indented JSON, converting unsupported types with `str`."""
    return (json.dumps(content, indent=2, ensure_ascii=False, default=str) + "\n").encode()


def describe_columns(table: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Return the sidecar of `table`. Entries of `table.attrs["columns"]` override the defaults."""
    overrides = table.attrs.get("columns", {})
    return {
        column: {"Description": overrides.get(column) or _describe_column(column)}
        for column in table
    }


def _describe_column(column: str) -> str:
    if column in COLUMN_DESCRIPTIONS:
        return COLUMN_DESCRIPTIONS[column]
    stem, _, suffix = column.rpartition("_")
    return SUFFIX_DESCRIPTIONS[f"_{suffix}"].format(stem)


def _format_column(column: pd.Series) -> pd.Series:
    if pd.api.types.is_bool_dtype(column):
        return column.map({True: "true", False: "false"})
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.map(
        {value: _escape_spreadsheet_formula(str(value)) for value in column.dropna().unique()}
    )


def _escape_spreadsheet_formula(text: str) -> str:
    """Collapse whitespace, and prefix a quote if a spreadsheet would evaluate `text`."""
    text = " ".join(text.split())
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
