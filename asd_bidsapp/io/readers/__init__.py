"""One reader for each supported input type."""
