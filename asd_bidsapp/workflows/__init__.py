"""Nipype workflows, and the drivers of both analysis levels."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "base": ["init_participant_wf", "init_single_subject_wf", "init_timeseries_wf"],
        "participant": ["ParticipantSettings"],
    },
)
