"""The models as scikit-learn estimators.

A subject is an array of denoised time series, of shape (n_volumes, n_regions), or a list of such
runs. An empty region is NaN. To specify a run's repetition time and censored volumes, wrap it in
`TimeSeries`: it is then filtered and resampled as on the command line.
"""

from asd_bidsapp.estimators.connectomes import Connectomes
from asd_bidsapp.estimators.presets import Classifier, Regressor
from asd_bidsapp.estimators.saved import TrainedModel, TrainedRegressor, load_model
from asd_bidsapp.timeseries.resampling import TimeSeries

__all__ = [
    "Classifier",
    "Connectomes",
    "Regressor",
    "TimeSeries",
    "TrainedModel",
    "TrainedRegressor",
    "load_model",
]
