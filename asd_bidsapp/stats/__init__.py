"""Cross-validation splits, metrics and statistical tests, on arrays."""
