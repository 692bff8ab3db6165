"""The paths, formats, readers and writers of this application's outputs."""
