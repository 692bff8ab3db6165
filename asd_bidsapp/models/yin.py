"""The network, the shallow classifiers and the sixteen models of Yin et al. (2021)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from asd_bidsapp.models.base import Fit, TrainingSet
from asd_bidsapp.models.decomposition import Features, fit_standardisation
from asd_bidsapp.models.model import Model
from asd_bidsapp.models.neural.architecture import Autoencoder, Network, TrainingStage
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from asd_bidsapp.models.predictor import ProjectedLayers, apply_layers
from asd_bidsapp.timeseries import THRESHOLDS
from asd_bidsapp.timeseries.graph_features import GraphFeatures

SHALLOW_CLASSIFIERS = (
    *("linear-svm", "medium-svm", "coarse-svm"),
    *("medium-knn", "cosine-knn", "weighted-knn", "subspace"),
)


def create_shallow_classifier(name: str, n_subjects: int, n_features: int, seed: int) -> Any:
    """Return the unfitted scikit-learn equivalent of the MATLAB preset `name`."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.ensemble import BaggingClassifier
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.svm import SVC

    n_neighbours = min(10, n_subjects)
    return {
        "linear-svm": SVC(kernel="linear", class_weight="balanced"),
        "medium-svm": SVC(gamma=1 / n_features, class_weight="balanced"),
        "coarse-svm": SVC(gamma=1 / (16 * n_features), class_weight="balanced"),
        "medium-knn": KNeighborsClassifier(n_neighbours),
        "cosine-knn": KNeighborsClassifier(n_neighbours, metric="cosine"),
        "weighted-knn": KNeighborsClassifier(n_neighbours, weights=_compute_inverse_square_weights),
        "subspace": BaggingClassifier(
            LinearDiscriminantAnalysis(solver="lsqr", priors=[0.5, 0.5]),
            n_estimators=30,
            max_features=(n_features + 1) // 2,
            bootstrap=False,
            random_state=seed,
        ),
    }[name]


def compute_svm_scores(svm: Any, inputs: np.ndarray) -> np.ndarray:
    """Return `svm.decision_function(inputs)`, computed several times faster by matrix products."""
    from sklearn.metrics.pairwise import pairwise_kernels

    kernel = pairwise_kernels(
        inputs, svm.support_vectors_, svm.kernel, filter_params=True, gamma=svm.gamma
    )
    return kernel @ svm.dual_coef_[0] + svm.intercept_[0]


def _compute_inverse_square_weights(distances: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(distances, 1e-12) ** 2


@dataclass(frozen=True)
class ShallowProbe:
    """A shallow classifier on a network's embeddings.

    It is fitted to the network's training subjects, and calibrated on its validation set.
    """

    encoder: str
    """Which embeddings: "ae" for those before fine-tuning, and "tuned" for those after it."""
    classifier: str
    """One of `SHALLOW_CLASSIFIERS`."""

    @property
    def name(self) -> str:
        """Identifier, such as "ae-linear-svm"."""
        return f"{self.encoder}-{self.classifier}"

    def compute_logits(self, fit: Fit, training: TrainingSet) -> np.ndarray:
        """Train on `training`, and return the log odds for every row of its features."""
        is_validation = np.isin(training.rows, fit.validation_rows)
        rows, labels = training.rows[~is_validation], training.labels[~is_validation]
        inputs = fit_standardisation(Features(self._compute_embeddings(fit)), rows).coordinates
        seed = int(training.create_rng(self.classifier).integers(2**31))
        classifier = create_shallow_classifier(self.classifier, len(rows), inputs.shape[1], seed)
        classifier.fit(inputs[rows], labels)
        if hasattr(classifier, "predict_proba"):  # the subspace ensemble averages probabilities
            scores = classifier.predict_proba(inputs)[:, 1]
        else:
            scores = compute_svm_scores(classifier, inputs)
        slope, midpoint = training.target.fit_calibration(
            scores[fit.validation_rows], training.labels[is_validation]
        )
        return slope * (scores - midpoint)

    def _compute_embeddings(self, fit: Fit) -> np.ndarray:
        pretrained, tuned = cast(ProjectedLayers, fit.encoder), cast(ProjectedLayers, fit.predictor)
        layers = (pretrained if self.encoder == "ae" else tuned).layers[: len(pretrained.layers)]
        return np.tanh(apply_layers(layers, pretrained.space.coordinates.astype(np.float32)))


# The paper specifies the layer sizes, but not the activations or the training hyperparameters.
_YIN_STAGE = TrainingStage(
    optimiser="adam", learning_rate=1e-3, batch_size=64, epochs=30, keep_best="loss"
)
YIN_NETWORK = Network(
    autoencoders=(Autoencoder(units=(200, 10), stage=_YIN_STAGE),),
    head=(25, 10),
    fine_tuning=_YIN_STAGE,
    space="standardised",
)
_FEATURE_DESCRIPTION = (
    "the Laplacian spectrum and three measures of a thresholded graph (Yin et al., 2021)"
)


def build_yin_models(schedule: str, thresholds: Sequence[str]) -> dict[str, Model]:
    """Return the `yin-*` presets by name.

    Each has a candidate recipe for each of `thresholds`, or for all nine if it is empty. The
    `schedule` "paper" uses full runs instead of windows.
    """
    pretrained_model = Model(
        title="Yin network",
        description=f"a network, pretrained as an autoencoder, on {_FEATURE_DESCRIPTION}",
        recipes=[
            GraphFeatures("pearson", threshold=threshold, uses_full_runs=schedule == "paper")
            for threshold in dict.fromkeys(thresholds or THRESHOLDS)
        ],
        classifier=NetworkClassifier(YIN_NETWORK),
        usual_atlas="Power264",
        report_section="yin",
    )
    models = {
        "yin-dnn": pretrained_model,
        "yin-mlp": replace(
            pretrained_model,
            title="Yin network without pretraining",
            description=f"a network, not pretrained, on {_FEATURE_DESCRIPTION}",
            classifier=NetworkClassifier(replace(YIN_NETWORK, pretrained=False)),
        ),
    }
    for encoder, timing in {"ae": "before", "tuned": "after"}.items():
        description = (
            f"a shallow classifier on the ten latent values of an autoencoder of "
            f"{_FEATURE_DESCRIPTION}, {timing} fine-tuning"
        )
        for classifier in SHALLOW_CLASSIFIERS:
            probe = ShallowProbe(encoder, classifier)
            models[f"yin-{probe.name}"] = replace(
                pretrained_model, title=f"Yin {probe.name}", description=description, probe=probe
            )
    return models
