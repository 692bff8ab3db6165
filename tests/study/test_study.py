"""`Study.features`, the named connectome edges of one view."""

import pandas as pd
import pytest

from tests.support.cohorts import create_dataset, make_phenotypes, make_regions


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return 36 subjects with the atlas Toy, of which 30 also have the atlas Zed."""
    dataset = create_dataset(tmp_path_factory.mktemp("study"), make_phenotypes(36)).add_view(0.6)
    regions, phenotypes = make_regions(16, "Zed"), dataset.phenotypes[:30]
    return dataset.add_view(0.6, seed=1, phenotypes=phenotypes, n_regions=16, regions=regions)


def test_features_are_named_by_region_pair(dataset):
    (path,) = dataset.output_directory.glob("sub-002/func/*Toy*timeseries.tsv")
    time_series = pd.read_csv(path, sep="\t")
    actual = dataset.load_study().features("pearson").loc["sub-002", "r2 -- r5"]
    assert actual == pytest.approx(time_series["r2"].corr(time_series["r5"]))


def test_features_load_missing_view(dataset):
    expected = dataset.load_study(atlases="Zed").features()
    pd.testing.assert_frame_equal(dataset.load_study().features(atlas="Zed"), expected)
