"""Grids of atlases, denoising strategies and connectivity measures."""

import asd_bidsapp as asd
from asd_bidsapp.reports.plots.style import render_figure
from tests.support.cohorts import create_dataset, make_phenotypes, make_regions
from tests.support.results import KFOLD_KEYWORDS, get_metric

CONNECTIVITY_MEASURES = ["pearson", "partial", "tangent"]


def test_grid_models_share_subjects_and_folds(tmp_path):
    dataset = create_dataset(tmp_path).add_view()
    dataset.add_view(
        effect=0, phenotypes=dataset.phenotypes[2:], n_regions=16, regions=make_regions(16, "Null")
    )
    study = dataset.load_study(atlases=["toy", "null"])
    options = KFOLD_KEYWORDS | {"folds": 3, "connectivity": CONNECTIVITY_MEASURES}
    results = asd.cross_validate(study, ["ridge"], **options)

    assert results.predictions.groupby("model").size().tolist() == [58] * 6
    assert (results.predictions.groupby("participant_id")["fold"].nunique() == 1).all()
    exclusion_reasons = results.cohort.set_index("participant_id")["reason"]
    assert exclusion_reasons["sub-001"] == "no time series: none for Null (simple)"
    for connectivity in CONNECTIVITY_MEASURES:
        assert get_metric(results, f"ridge_atlas-Toy_meas-{connectivity}") > 0.9
        assert get_metric(results, f"ridge_atlas-Null_meas-{connectivity}") < 0.7
    assert render_figure(results.figures["pipelines"], ["svg"])["svg"]


def test_incomplete_grid_evaluates_available_views(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(24)).add_view()
    dataset.add_view(seed=1, strategy="other").add_view(seed=2, regions=make_regions(24, "Zed"))
    study = dataset.load_study(atlases=["Toy", "Zed"], denoise_strategy=["simple", "other"])
    results = asd.cross_validate(study, ["ridge"], **KFOLD_KEYWORDS)
    assert len(results.metrics) == 3
    assert "Zed (other)" in " ".join(results.summary.notes)
