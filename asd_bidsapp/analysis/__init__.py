"""The group-level analysis: planning, fitting, evaluation, prediction and quality control."""
