"""Pairs of models whose difference shows what the images, or the pretraining, add."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Literal, NamedTuple

import pandas as pd

from asd_bidsapp.analysis.model_grid import BaseLearner, PlannedModel
from asd_bidsapp.io.derivatives.summary import Contrast
from asd_bidsapp.models.neural.classifier import NetworkClassifier


class ModelPair(NamedTuple):
    """`model` is `baseline` with one `factor` added."""

    factor: Literal["images", "pretraining"]
    model: str
    baseline: str

    @property
    def comparison_key(self) -> tuple[str, str]:
        """The `model` and the `reference` of the pair's rows in `comparisons.tsv`."""
        # A pretrained network is usually the primary model, which is the reference anyway.
        return (
            (self.model, self.baseline) if self.factor == "images" else (self.baseline, self.model)
        )


def find_model_pairs(models: Sequence[PlannedModel]) -> Iterator[ModelPair]:
    """Yield the pairs of `models` that differ only by the images, or only by pretraining."""
    comparable_models = [model for model in models if not (model.candidate or model.model.probe)]
    for model, baseline in permutations(comparable_models, 2):
        if model.stacked_models:
            if baseline.members == model.stacked_models[1].members:
                yield ModelPair("images", model.name, baseline.name)
        elif model.members != baseline.members == tuple(map(_remove_pretraining, model.members)):
            yield ModelPair("pretraining", model.name, baseline.name)


def _remove_pretraining(member: BaseLearner) -> BaseLearner:
    if not isinstance(member.classifier, NetworkClassifier):
        return member
    network = replace(member.classifier.network, pretrained=False)
    return replace(member, classifier=NetworkClassifier(network))


def summarise_contrast(pair: ModelPair, comparisons: pd.DataFrame) -> Contrast:
    """Return the gain of `pair.model` in AUC or correlation, under the first scheme."""
    model, reference = pair.comparison_key
    is_pair = (comparisons["model"] == model) & (comparisons["reference"] == reference)
    row = comparisons[is_pair & comparisons["metric"].isin(["auc", "r"])].iloc[0]
    sign = 1 if model == pair.model else -1
    low, high = (sign * row[["difference_low", "difference_high"]]).tolist()[::sign]
    return Contrast(
        **pair._asdict(),
        metric=row["metric"],
        difference=sign * row["difference"] + 0,  # adding 0 turns -0.0 into 0.0
        difference_low=low,
        difference_high=high,
        p=row["p"],
    )
