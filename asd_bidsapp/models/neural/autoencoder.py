"""The two training phases of one fold's network.

In unsupervised pretraining, each autoencoder denoises the embeddings of the previous one. The
encoder is then fine-tuned with the labels, and its scores are calibrated.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from asd_bidsapp.models.base import Fit, Runtime, TrainingSet
from asd_bidsapp.models.decomposition import (
    Array,
    DeviceTransfer,
    Features,
    InputSpace,
    build_identity_space,
    fit_pca,
    fit_standardisation,
    project_on_affine_span,
)
from asd_bidsapp.models.neural.architecture import Autoencoder, Network
from asd_bidsapp.models.neural.functional import (
    Examples,
    GaussianNoise,
    MaskingNoise,
    Noise,
    Objective,
    ProjectedMaskingNoise,
    compute_cross_entropy,
    compute_squared_error,
    initialise_layers,
    run_forward_pass,
    to_numpy_layers,
)
from asd_bidsapp.models.neural.trainer import NetworkJob, TrainedNetwork, train_networks
from asd_bidsapp.models.predictor import ProjectedLayers, calibrate_output_layer
from asd_bidsapp.utils.parallel import map_in_threads

INPUT_RMS = 0.5
TAPERED_INPUT_NORM = 4.0


def fit_input_space(
    network: Network,
    features: Features,
    rows: np.ndarray,
    move_to_device: DeviceTransfer = np.asarray,
) -> InputSpace:
    """Return the input space of `network`, fitted to `rows` of `features`."""
    if network.space == "raw":
        return build_identity_space(features, rows)
    if network.space == "standardised":
        return fit_standardisation(features, rows)
    projection = fit_pca(features, rows, move_to_device)
    if network.component_count:
        projection = projection.taper(network.component_count)
        return projection.scale(TAPERED_INPUT_NORM / projection.total_variance**0.5)
    return projection.scale(INPUT_RMS / float(projection.coordinates[rows].std()))


class NetworkFold:
    """The inputs and encoder of one training fold.

    The labels are used only to draw a validation set; without one, label permutations can share the
    fold. Masks and indices are relative to `training_set.rows`.
    """

    def __init__(self, network: Network, training_set: TrainingSet, runtime: Runtime) -> None:
        self.network, self.training_set, self.runtime = network, training_set, runtime
        self.is_validation = np.zeros(len(training_set.rows), dtype=bool)
        if network.fine_tuning.keep_best:
            self.is_validation = training_set.assign_inner_folds(10) == 0

        unlabelled_rows = (
            training_set.unlabelled_rows if network.pretrained else training_set.unlabelled_rows[:0]
        )
        self.pretraining_rows = np.concatenate(
            [training_set.rows[~self.is_validation], unlabelled_rows]
        )
        self.space = fit_input_space(
            network, training_set.features, self.pretraining_rows, self.move_to_device
        )
        self.inputs = self.to_tensor(
            self.space.coordinates[np.r_[training_set.rows, unlabelled_rows]]
        )
        self.encoder: list[Tensor] = []
        self.loss_curves: dict[str, np.ndarray] = {}

    @cached_property
    def all_inputs(self) -> Tensor:
        """All subjects' inputs, for scoring. Training uses `inputs`, which has no test subject."""
        return self.to_tensor(self.space.coordinates)

    @cached_property
    def coordinates(self) -> Array:
        """All subjects' coordinates at full precision, on the device that decomposes them."""
        return self.move_to_device(self.space.coordinates)

    def to_tensor(self, values: Array) -> Tensor:
        """Return `values` as a float32 tensor on the training device."""
        return torch.as_tensor(values, dtype=torch.float32, device=self.runtime.device)

    def move_to_device(self, values: np.ndarray) -> Array:
        """Move `values` to the GPU if the "decomposition" speed-up is enabled."""
        if "decomposition" in self.runtime.speedups:
            return torch.as_tensor(values, device=self.runtime.device)
        return values

    def create_job(
        self,
        name: str,
        training_set: TrainingSet,
        parameters: list[Tensor],
        build_examples: Callable[[np.ndarray], Examples],
        indices: np.ndarray,
    ) -> NetworkJob:
        """Return a job that trains `parameters` on the examples at `indices`.

        `name` is hashed into the seed, so changing it changes the results.
        """
        seed = int(training_set.create_rng(name, "order and noise").integers(2**63))
        validation_indices = np.flatnonzero(self.is_validation)
        validation = build_examples(validation_indices) if len(validation_indices) else None
        digest = hashlib.sha256(np.r_[training_set.rows, training_set.labels].tobytes()).hexdigest()
        return NetworkJob(
            parameters, build_examples(indices), seed, validation, f"{name} of {digest}"
        )


def label_loss_curves(stage_name: str, trained_network: TrainedNetwork) -> dict[str, np.ndarray]:
    """Return the training curve and any validation curve, keyed by their display names."""
    return dict(
        zip([stage_name, f"{stage_name}, validation"], trained_network.loss_curves, strict=False)
    )


def pretrain_encoders(network: Network, folds: Sequence[NetworkFold], runtime: Runtime) -> None:
    """Set each fold's `encoder`, which keeps its initial weights unless `network.pretrained`."""
    for depth, autoencoder in enumerate(network.autoencoders):
        stage_name = f"autoencoder {depth + 1}"
        jobs = [build_pretraining_job(stage_name, autoencoder, fold) for fold in folds]
        parameters_by_fold = [job.parameters for job in jobs]
        if network.pretrained:
            objective = build_pretraining_objective(autoencoder, folds[0])
            trained_networks = train_networks(jobs, autoencoder.stage, objective, runtime)
            parameters_by_fold = [
                trained_network.parameters for trained_network in trained_networks
            ]
            for fold, trained_network in zip(folds, trained_networks, strict=True):
                fold.loss_curves |= label_loss_curves(stage_name, trained_network)
        for fold, parameters in zip(folds, parameters_by_fold, strict=True):
            fold.encoder += parameters[: 2 * len(autoencoder.units)]


def build_pretraining_objective(autoencoder: Autoencoder, fold: NetworkFold) -> Objective:
    """Return the reconstruction loss and input corruption of `autoencoder`."""
    return Objective(compute_squared_error, _choose_corruption(autoencoder, fold))


def build_pretraining_job(
    stage_name: str, autoencoder: Autoencoder, fold: NetworkFold
) -> NetworkJob:
    """Return the job that trains `autoencoder` on the outputs of the fold's current encoder."""
    embeddings = run_forward_pass(fold.encoder, fold.inputs).tanh() if fold.encoder else fold.inputs
    encoder_widths = [embeddings.shape[1], *autoencoder.units]
    widths = encoder_widths + encoder_widths[-2::-1]
    initial_parameters = initialise_layers(
        widths, fold.training_set.create_rng(stage_name), embeddings.device
    )

    def build_examples(indices: np.ndarray) -> Examples:
        inputs = embeddings[indices]
        return Examples(inputs, inputs, embeddings.new_ones(len(indices)))

    indices = np.setdiff1d(np.arange(len(embeddings)), np.flatnonzero(fold.is_validation))
    return fold.create_job(
        stage_name, fold.training_set, initial_parameters, build_examples, indices
    )


def _choose_corruption(autoencoder: Autoencoder, fold: NetworkFold) -> Noise | None:
    if not autoencoder.corruption:
        return None
    if fold.network.space == "span" and not fold.encoder:
        return ProjectedMaskingNoise(autoencoder.corruption, fold.training_set.features.shape[1])
    return MaskingNoise(autoencoder.corruption, autoencoder.rescale)


CALIBRATION_FOLDS = 5
LOSS_FUNCTIONS = {"cross_entropy": compute_cross_entropy, "squared_error": compute_squared_error}


@dataclass(frozen=True)
class FineTuningTask:
    """Fine-tuning of the encoder of `fold` on the true or permuted labels of `training_set`."""

    fold: NetworkFold
    training_set: TrainingSet

    @cached_property
    def training_masks(self) -> list[np.ndarray]:
        """The training mask of the main network, followed by that of each calibration network.

        Calibration needs held-out scores. Without a validation set, additional networks each hold
        out one inner fold, until `min_calibration_subjects` subjects have such a score.
        """
        masks = [~self.fold.is_validation]
        if self.fold.is_validation.any():
            return masks
        inner_folds = self.training_set.assign_inner_folds(CALIBRATION_FOLDS)
        for inner_fold in np.unique(inner_folds):
            if (inner_folds < inner_fold).sum() < self.fold.network.min_calibration_subjects:
                masks.append(inner_folds != inner_fold)
        return masks

    def build_jobs(self) -> list[NetworkJob]:
        """Return one job for each of `training_masks`."""
        fold, network = self.fold, self.fold.network
        widths = [
            network.autoencoders[-1].units[-1],
            *network.head,
            self.training_set.target.output_count,
        ]
        head = initialise_layers(widths, self.training_set.create_rng("head"), fold.inputs.device)
        # Zero the output weights, so that the few epochs are not spent unlearning random ones.
        if network.space == "span":
            head[-2].zero_()
        initial_parameters = fold.encoder + head
        jobs = [
            fold.create_job(
                f"fine-tuning {index}",
                self.training_set,
                initial_parameters,
                self._build_examples,
                indices,
            )
            for index, indices in enumerate(map(np.flatnonzero, self.training_masks))
        ]
        # All networks use the main network's learning rate, so their scores have one scale.
        learning_rate_factor = network.fine_tuning.compute_learning_rate_factor(
            int(self.training_masks[0].sum())
        )
        return [replace(job, learning_rate_factor=learning_rate_factor) for job in jobs]

    def _build_examples(self, indices: np.ndarray) -> Examples:
        training_set, target = self.training_set, self.training_set.target
        labels = target.to_training_labels(training_set.labels, training_set.strata)[indices]
        targets, weights = map(self.fold.to_tensor, target.build_network_targets(labels))
        return Examples(self.fold.inputs[indices], targets, weights)

    def build_fit(self, trained_networks: Sequence[TrainedNetwork]) -> Fit:
        """Calibrate the main network on the held-out scores of all `trained_networks`."""
        fold, networks, scores = self.fold, [], []
        for training_mask, trained_network in zip(
            self.training_masks, trained_networks, strict=True
        ):
            centre = fold.inputs[np.flatnonzero(training_mask)].mean(dim=0, keepdim=True)
            networks.append(_reduce_to_one_output(trained_network.parameters, centre))
            scores.append(
                _compute_network_scores(
                    networks[-1], self._project_held_out_subjects(training_mask)
                )
            )
        held_out_indices = np.concatenate([np.flatnonzero(~mask) for mask in self.training_masks])
        held_out = np.concatenate(scores), self.training_set.labels[held_out_indices]
        target = self.training_set.target
        *hidden_parameters, weights, bias = networks[0]
        held_out_logits = np.full(len(self.training_set.rows), np.nan)
        output_layer, held_out_logits[held_out_indices] = calibrate_output_layer(
            weights, bias, *held_out, target
        )
        main_parameters = [*hidden_parameters, *output_layer]
        encoder = ProjectedLayers(fold.space, to_numpy_layers(fold.encoder))
        return Fit(
            logits=_compute_network_scores(main_parameters, fold.all_inputs),
            predictor=ProjectedLayers(fold.space, to_numpy_layers(main_parameters)),
            ensemble_weight=target.compute_ensemble_weight(*held_out),
            encoder=encoder if fold.network.pretrained else None,
            curves=fold.loss_curves | label_loss_curves("fine-tuning", trained_networks[0]),
            validation_rows=self.training_set.rows[fold.is_validation],
            held_out_logits=held_out_logits,
        )

    def _project_held_out_subjects(self, training_mask: np.ndarray) -> Tensor:
        """Return the coordinates that subjects outside `training_mask` would have as test data."""
        fold, held_out_rows = self.fold, self.training_set.rows[~training_mask]
        if fold.network.space != "span" or training_mask.all():
            return fold.all_inputs[held_out_rows]
        # These subjects contributed to the PCA basis, whereas a test subject has coordinates only
        # in the span of the training subjects.
        training_coordinates = fold.coordinates[np.setdiff1d(fold.pretraining_rows, held_out_rows)]
        return fold.to_tensor(
            project_on_affine_span(fold.coordinates[held_out_rows], training_coordinates)
        )


def fine_tune(
    network: Network, tasks: Sequence[FineTuningTask], runtime: Runtime, workers: int
) -> list[Fit]:
    """Train and calibrate the networks of all `tasks`, and return one fit for each task."""
    jitter = GaussianNoise(network.jitter) if network.jitter else None
    objective = Objective(
        LOSS_FUNCTIONS[tasks[0].training_set.target.loss],
        jitter,
        [MaskingNoise(probability) for probability in network.dropout],
    )
    jobs_by_task = list(map_in_threads(FineTuningTask.build_jobs, tasks, workers))
    # Separate batches avoid padding the calibration networks to the size of the main ones.
    main_networks = train_networks(
        [jobs[0] for jobs in jobs_by_task], network.fine_tuning, objective, runtime
    )
    calibration_jobs = [job for jobs in jobs_by_task for job in jobs[1:]]
    calibration_networks = iter(
        train_networks(calibration_jobs, network.fine_tuning, objective, runtime)
    )
    results = [
        (task, [main_network, *islice(calibration_networks, len(task.training_masks) - 1)])
        for task, main_network in zip(tasks, main_networks, strict=True)
    ]
    return list(map_in_threads(lambda pair: FineTuningTask.build_fit(*pair), results, workers))


def _compute_network_scores(parameters: Sequence[Tensor], inputs: Tensor) -> np.ndarray:
    return run_forward_pass(parameters, inputs)[:, 0].cpu().numpy()


def _reduce_to_one_output(parameters: Sequence[Tensor], centre: Tensor) -> list[Tensor]:
    """Replace two softmax inputs with their difference, case minus control, and centre the output.

    The bias is set so that the output is 0 at `centre`, the mean of the training inputs. The
    networks of a fold would otherwise differ by offsets that, in a small or unbalanced cohort,
    exceed the standard deviation of the scores.
    """
    *hidden_parameters, weights, biases = parameters
    output_layer = weights, biases - run_forward_pass(parameters, centre)
    return [
        *hidden_parameters,
        *(tensor.diff() if tensor.shape[1] == 2 else tensor for tensor in output_layer),
    ]
