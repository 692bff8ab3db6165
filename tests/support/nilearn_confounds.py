"""The confounds that nilearn selects for each denoising preset, as a reference."""

import shutil

import numpy as np
from nilearn.interfaces.fmriprep import load_confounds

from asd_bidsapp.io.confounds import MOTION_COLUMNS
from tests.support.fmriprep import add_run, read_tsv

_SCRUB_OPTIONS = {"scrub": 5, "std_dvars_threshold": np.inf}
_STRATEGIES_WITHOUT_GSR = {
    "simple": {"high_pass": {}, "wm_csf": {"wm_csf": "basic"}},
    "scrubbing.5": {
        "high_pass": {},
        "wm_csf": {"wm_csf": "full"},
        "scrub": _SCRUB_OPTIONS | {"fd_threshold": 0.5},
    },
    "scrubbing.2": {
        "high_pass": {},
        "wm_csf": {"wm_csf": "full"},
        "scrub": _SCRUB_OPTIONS | {"fd_threshold": 0.2},
    },
    "cpac": {"high_pass": {}, "compcor": {"n_compcor": 5}},
}
NILEARN_STRATEGIES = {
    **_STRATEGIES_WITHOUT_GSR,
    **{
        f"{preset_name}+gsr": components | {"global_signal": {}}
        for preset_name, components in _STRATEGIES_WITHOUT_GSR.items()
    },
    "acompcor50": {"high_pass": {}, "compcor": {"n_compcor": "all"}},
    "24P": {"high_pass": {}},
    "36P": {
        "high_pass": {},
        "wm_csf": {"wm_csf": "full"},
        "global_signal": {"global_signal": "full"},
    },
}
"""For each preset, the `load_confounds` components other than motion, with their options."""


def add_run_with_confounds(input_directory, confounds_path):
    """Add a simulated run that has the table at `confounds_path`, and its sidecar."""
    run = add_run(input_directory, table=read_tsv(confounds_path))
    shutil.copy(confounds_path.with_suffix(".json"), run.confounds.with_suffix(".json"))
    return run


def load_nilearn_confounds(run, preset_name):
    """Return nilearn's regressor table for `preset_name`, and the indices of retained volumes."""
    components = NILEARN_STRATEGIES[preset_name]
    options = {key: value for group in components.values() for key, value in group.items()}
    table, retained_volumes = load_confounds(
        str(run.bold), ("motion", *components), motion="full", **options
    )
    if preset_name.startswith("cpac"):  # nilearn requires cosines with CompCor, and has no lags
        table = table.drop(columns=table.filter(regex="cosine|derivative1").columns)
        lagged = read_tsv(run.confounds)[list(MOTION_COLUMNS)].shift().fillna(0)
        table = table.join([lagged.add_suffix("_lag1"), (lagged**2).add_suffix("_lag1_power2")])
    return table, np.arange(len(table)) if retained_volumes is None else retained_volumes
