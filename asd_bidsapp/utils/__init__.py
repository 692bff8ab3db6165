"""File, image, table and parallelism utilities."""
