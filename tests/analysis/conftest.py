"""Datasets, analyses and saved models that several modules of the analysis tests share."""

import pytest

import asd_bidsapp as asd
from tests.support.acquisitions import simulate_runs, write_training_dataset
from tests.support.clinical_cohort import CONDITIONS, create_clinical_dataset, write_exclusion_list
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.quality_cohort import assess_dataset, create_quality_dataset
from tests.support.results import KFOLD_KEYWORDS, save_without_figures


def train_model(dataset, model_name):
    """Save the final model, which does not depend on the fold count; return its directory."""
    results = asd.cross_validate(
        dataset.load_study(), [model_name], device="cpu", **KFOLD_KEYWORDS | {"folds": 2}
    )
    return save_without_figures(results, dataset.get_analysis_directory()) / model_name


@pytest.fixture(scope="session")
def clinical_dataset(tmp_path_factory):
    return create_clinical_dataset(tmp_path_factory.mktemp("clinical"))


@pytest.fixture(scope="session")
def clinical_results(clinical_dataset):
    study = clinical_dataset.load_study(
        where=CONDITIONS,
        exclude=write_exclusion_list(clinical_dataset.directory),
        covariates=["FIQ", "hand"],
        correlate=["ADOS", "age"],
    )
    return asd.cross_validate(study, ["ridge", "confounds"], **KFOLD_KEYWORDS | {"folds": 5})


@pytest.fixture(scope="session")
def ridge_directory(tmp_path_factory):
    """Return a ridge model that was trained on the default simulated dataset."""
    dataset = create_dataset(tmp_path_factory.mktemp("ridge")).add_view()
    return train_model(dataset, "ridge")


@pytest.fixture
def new_dataset(tmp_path):
    """Return the phenotypes of a new site, without time series."""
    return create_dataset(tmp_path, make_phenotypes(30, ("N",)))


@pytest.fixture(scope="session", params=["ridge", pytest.param("dae", marks=pytest.mark.slow)])
def model_directory(tmp_path_factory, request):
    """Return each model that was trained on band-passed runs."""
    return train_model(write_training_dataset(tmp_path_factory.mktemp("training")), request.param)


@pytest.fixture
def runs():
    """Return the runs of 30 new subjects, acquired like the training runs."""
    return simulate_runs()


@pytest.fixture
def apply_model():
    def score_dataset(model_directory, dataset, **options):
        return asd.apply_model(
            model_directory,
            dataset.output_directory,
            bids_dir=dataset.bids_directory,
            nprocs=1,
            **options,
        )

    return score_dataset


@pytest.fixture(scope="session")
def quality_study(tmp_path_factory):
    """Return a dataset with a saved quality assessment, and the expected run measures."""
    dataset, expected_runs = create_quality_dataset(tmp_path_factory.mktemp("quality"))
    assess_dataset(dataset).save(dataset.get_analysis_directory("quality"))
    return dataset, expected_runs
