"""Speed and accuracy benchmarks. Run each with `python -m`, from the repository root."""
