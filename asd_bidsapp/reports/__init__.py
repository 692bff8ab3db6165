"""HTML reports, plots and methods boilerplate."""
