"""`plan_analysis`: its arguments, its task keys, and the views that it loads."""

import pickle

import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from asd_bidsapp import Model, load_study, plan_analysis
from asd_bidsapp.errors import UsageError
from asd_bidsapp.models import Ridge
from asd_bidsapp.study.loader import CohortReader
from tests.support.cohorts import create_dataset, make_phenotypes, make_regions

PLAN_OPTIONS = {"schemes": ["kfold"], "folds": 3, "repeats": 1, "permutations": 0}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return 36 subjects with the atlas Toy, of which 30 also have the atlas Zed."""
    dataset = create_dataset(tmp_path_factory.mktemp("plan"), make_phenotypes(36)).add_view(0.6)
    regions, phenotypes = make_regions(16, "Zed"), dataset.phenotypes[:30]
    return dataset.add_view(0.6, seed=1, phenotypes=phenotypes, n_regions=16, regions=regions)


@pytest.fixture(scope="module")
def study(dataset):
    return dataset.load_study()


def list_task_keys(study, model):
    return [task.key for task in plan_analysis(study, [model], **PLAN_OPTIONS).tasks]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["svm"]}, "no model 'svm'"),
        ({"models": [LogisticRegression]}, "is not a valid model"),
        ({"models": {"../up": "ridge"}}, "Invalid model name '../up'"),
        (
            {"models": [FrozenEstimator(LogisticRegression().fit([[0], [1]], [0, 1]))]},
            "contains a FrozenEstimator",
        ),
        ({"schemes": ["loso"]}, "not one of kfold, site"),
        ({"folds": 1}, "folds=1 must be from 2 to"),
        ({"connectivity": "granger"}, "connectivity='granger' is invalid"),
        ({"fold": 5}, "Do you mean 'folds'"),
    ],
)
def test_plan_rejects_invalid_argument(study, arguments, message):
    with pytest.raises((UsageError, TypeError), match=message):
        plan_analysis(study, **arguments)


def test_task_keys_depend_only_on_content(dataset, study):
    keys = list_task_keys(study, LogisticRegression())
    phenotype_file = dataset.bids_directory / "participants.tsv"
    reloaded_study = load_study(str(dataset.output_directory), phenotypes=str(phenotype_file))
    assert list_task_keys(reloaded_study, LogisticRegression()) == keys
    other_model_keys = list_task_keys(study, LogisticRegression(C=2.0))
    other_atlas_keys = list_task_keys(dataset.load_study(atlases="Zed"), LogisticRegression())
    assert len({*keys, *other_model_keys, *other_atlas_keys}) == 12


def test_plan_reads_missing_view_once(dataset, monkeypatch):
    study = pickle.loads(pickle.dumps(dataset.load_study()))
    read_atlases, read_view = [], CohortReader.read_view

    def record_read(self, view):
        read_atlases.append(view.atlas)
        return read_view(self, view)

    monkeypatch.setattr(CohortReader, "read_view", record_read)
    plan_analysis(study, "ensemble", folds=3)
    actual = plan_analysis(study, "ensemble", folds=3)
    assert read_atlases == ["Zed"]
    expected = plan_analysis(dataset.load_study(models="ensemble"), "ensemble", folds=3)
    assert [task.key for task in actual.tasks] == [task.key for task in expected.tasks]
    pd.testing.assert_frame_equal(actual.study.cohort, expected.study.cohort)


def test_plan_excludes_subjects_without_required_view(dataset):
    study = dataset.load_study(models="ensemble")
    plan = plan_analysis(study, [Model(classifier=Ridge(), usual_atlas="Zed")], folds=3)
    assert (len(study.people), len(plan.study.people)) == (36, 30)
