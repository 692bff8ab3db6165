"""The built-in models of `--models`. To add a model, add an entry in `build_presets`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.heinsfeld import build_heinsfeld_models
from asd_bidsapp.models.linear import LeastSquares, Logistic, Ridge
from asd_bidsapp.models.model import Ensemble, Model
from asd_bidsapp.models.neural.architecture import Autoencoder, Network, TrainingStage
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from asd_bidsapp.models.yin import build_yin_models

ModelsByName = dict[str, Model | Ensemble]
"""Models by name. The first is the primary model, on which the verdict is based."""

PRESET_FAMILIES = ("heinsfeld", "yin")
"""Each of these names selects all presets that have it as a prefix."""

_DAE_PRETRAINING = TrainingStage(optimiser="adam", learning_rate=5e-3, batch_size=128, steps=160)
DAE_NETWORK = Network(
    autoencoders=(
        Autoencoder(units=(128,), corruption=0.7, stage=_DAE_PRETRAINING),
        Autoencoder(units=(64,), corruption=0.9, stage=_DAE_PRETRAINING),
    ),
    dropout=(0.4, 0.2),
    fine_tuning=TrainingStage(
        optimiser="sgd",
        learning_rate=0.03,
        batch_size=128,
        steps=200,
        anneals=True,
        momentum=(0.9, 0.9),
    ),
    component_count=800,
    jitter=0.5,
    min_calibration_subjects=500,
)
DAE = Model(
    title="pretrained network",
    description="two stacked denoising autoencoders (128 and 64 tanh units), trained greedily "
    "and then fine-tuned with the labels, after Heinsfeld (2017)",
    classifier=NetworkClassifier(DAE_NETWORK),
)
MLP = Model(
    title="network without pretraining",
    description="a network with 128 and 64 tanh units, trained from random weights",
    classifier=NetworkClassifier(replace(DAE_NETWORK, pretrained=False)),
)
# Averaging over views also regularises, and a continuous target has less noise than a diagnosis.
_WEAKLY_PENALISED_RIDGE = Model(
    title="ridge regression",
    description="a linear model, fitted by penalised least squares",
    classifier=Ridge(directions=1000, penalty=0.3),
)
RIDGE = replace(
    _WEAKLY_PENALISED_RIDGE, classifier=Ridge(), regression_variant=_WEAKLY_PENALISED_RIDGE
)
_CONFOUND_NAMES = "head motion, scan length, age, sex, site and scanning protocol, where known"
_CONFOUNDS_REGRESSION = Model(
    title="confounds model",
    description=f"ridge regression on the diagnosis, {_CONFOUND_NAMES}, and on any covariates, "
    "but never on the target itself",
    recipes=[],
    classifier=LeastSquares(),
)
CONFOUNDS = replace(
    _CONFOUNDS_REGRESSION,
    description=f"logistic regression on {_CONFOUND_NAMES}, and on any covariates",
    classifier=Logistic(),
    regression_variant=_CONFOUNDS_REGRESSION,
)
_COMBINED_REGRESSION = replace(
    _CONFOUNDS_REGRESSION,
    title="combined model",
    description="a weighted sum of the scores of {imaging_model} and of the confounds model, with "
    "positive weights fitted to their inner-fold scores in each training fold (Wolpert, 1992)",
    is_stacked=True,
)
COMBINED = replace(
    _COMBINED_REGRESSION, classifier=Logistic(), regression_variant=_COMBINED_REGRESSION
)


def build_presets(schedule: str = "fast", thresholds: Sequence[str] = ()) -> ModelsByName:
    """Return all built-in models by name, for the values of `--schedule` and `--threshold`."""
    heinsfeld_models = build_heinsfeld_models(schedule)
    dae, mlp = (
        model
        if schedule == "fast"
        else replace(
            model,
            description=heinsfeld_models[name].description,
            classifier=heinsfeld_models[name].classifier,
        )
        for model, name in [(DAE, "heinsfeld-dae"), (MLP, "heinsfeld-mlp")]
    )
    return {
        "dae": dae,
        "mlp": mlp,
        "ridge": RIDGE,
        "confounds": CONFOUNDS,
        "combined": COMBINED,
        "ensemble": Ensemble(
            description="the mean score of the pretrained network, fitted to the first atlas and "
            "denoising strategy, and of ridge regression, fitted to each one that a participant "
            "has, each weighted by its performance on held-out participants of the training fold",
            first_view_models=(dae, _WEAKLY_PENALISED_RIDGE),
            other_view_models=(_WEAKLY_PENALISED_RIDGE,),
        ),
        **heinsfeld_models,
        **build_yin_models(schedule, thresholds),
    }


def select_regression_models(models: ModelsByName) -> ModelsByName:
    """Return the variant of each of `models` for a continuous target.

    Raises
    ------
    UsageError
        If a model can only classify.
    """
    variants: ModelsByName = {}
    for name, model in models.items():
        if not (variant := model.to_regression()):
            raise UsageError(
                f"The model {name} only classifies, so it cannot predict --target-column. Use dae, "
                "mlp, ridge, confounds, combined or ensemble, without --schedule paper, or in "
                "Python a scikit-learn regressor."
            )
        variants[name] = variant
    return variants


def resolve_models(
    requested_models: Sequence[Any] | Mapping[str, Any],
    schedule: str = "fast",
    thresholds: Sequence[str] = (),
) -> ModelsByName:
    """Resolve preset names, `Model` instances and classifiers to models by name.

    The keys of a mapping name the models. Otherwise a preset keeps its name, and any other item is
    named after its class. `combined` adds its parts if they are absent: `dae` and `confounds`.

    Raises
    ------
    UsageError
        If there is no model, or a name is unknown, repeated or not valid as a directory name.
    """
    available_models = build_presets(schedule, thresholds)
    if not isinstance(requested_models, Mapping | list | tuple):
        requested_models = [requested_models]
    named_items = (
        requested_models.items()
        if isinstance(requested_models, Mapping)
        else ((None, item) for item in requested_models)
    )
    models: ModelsByName = {}
    for name, item in named_items:
        if isinstance(item, str):
            matches = _find_presets(item.lower(), available_models)
            if name and len(matches) == 1:  # the models of a family keep their preset names
                matches = {name: matches[item.lower()]}
            models |= matches
            continue
        name = name or type(item).__name__
        if name in models:
            raise UsageError(
                f"Two models are named {name}. Pass models as a dict, with a distinct key for each."
            )
        models[name] = item if isinstance(item, Model | Ensemble) else Model(classifier=item)
    if not models:
        raise UsageError("models is empty. Specify at least one model, such as 'dae'.")
    if any(model.is_stacked for model in models.values()):
        if not any(model.uses_images for model in models.values()):
            models.setdefault("dae", available_models["dae"])
        if not any(model is CONFOUNDS for model in models.values()):
            models.setdefault("confounds", CONFOUNDS)
    for name in models:
        if not re.fullmatch(r"\w[\w .+()-]{0,99}", str(name)):  # it becomes a directory name
            raise UsageError(
                f"Invalid model name {name!r}. Use at most 100 letters, digits, spaces and "
                ". + - _ ( ), starting with a letter, digit or underscore."
            )
    return models


def _find_presets(name: str, available_models: ModelsByName) -> ModelsByName:
    """Return the preset `name`, or all presets of the family `name`."""
    if name in PRESET_FAMILIES:
        return {key: model for key, model in available_models.items() if key.startswith(f"{name}-")}
    if name not in available_models:
        choices = ", ".join([*available_models, *PRESET_FAMILIES])
        raise UsageError(f"There is no model '{name}'. --models accepts: {choices}.")
    return {name: available_models[name]}
