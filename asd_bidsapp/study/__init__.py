"""The cohort of an analysis: phenotypes, inclusion criteria and time series."""
