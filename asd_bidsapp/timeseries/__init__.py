"""Signal extraction, denoising, resampling and connectivity."""

MIN_VOLUMES = 40
"""Minimum number of volumes in a window, and hence in an analysed run."""


THRESHOLDS = ("positive", "negative", "0", "0.1", "0.2", "0.3", "0.4", "0.5", "0.6")
"""The nine rules of Yin et al. (2021) for converting a connectome to a graph."""
