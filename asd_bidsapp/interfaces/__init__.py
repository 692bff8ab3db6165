"""Nipype interfaces of the participant level, and the jobs that they run.

`timeseries` and `reports` define the interfaces, and are the only modules here that import Nipype.
A `Job` describes the outputs of one input file. The command plans the jobs of a whole dataset in
advance, whereas an interface that receives file names plans its job with `single_run`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "reports": ["SubjectReport"],
        "timeseries": ["ExtractTimeSeries", "ImportTimeSeries"],
    },
)
