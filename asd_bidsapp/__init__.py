"""Classify autism against controls from resting-state fMRI. For research, not for diagnosis.

The group level has five stages, each a function::

    study = load_study("out", "participants.tsv")  # cohort, time series, quality measures
    plan = plan_analysis(study, ["dae", "ridge"])  # features, splits and fit tasks
    fits = run_fits(plan)                          # on threads, a GPU, or as cluster jobs
    results = evaluate(plan, fits)                 # predictions, metrics, tests, feature importance
    results.save("out/group/mine")                 # tables, models, figures, report

`cross_validate` runs the middle three stages in one call. `assess_quality` computes quality
measures without training, and `apply_model` scores a new cohort with a saved model. Each name is
imported on first use, so importing the package is fast.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["errors", "estimators"],
    submod_attrs={
        "analysis.evaluation": ["cross_validate", "evaluate"],
        "analysis.executors": ["ClusterExecutor", "LocalExecutor", "run_fits"],
        "analysis.plan": ["Plan", "plan_analysis"],
        "analysis.prediction": ["apply_model"],
        "analysis.quality": ["Quality", "assess_quality"],
        "analysis.results": ["Results"],
        "models.model": ["Model"],
        "study.loader": ["load_study"],
        "study.study": ["Study"],
        "timeseries.connectivity": ["Recipe"],
    },
)
