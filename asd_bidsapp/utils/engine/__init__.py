"""Execution of Nipype workflows, locally or as cluster jobs."""
