"""The shared matplotlib style, and byte-for-byte reproducible rendering of figures."""

import io
import warnings
from collections.abc import Callable, Collection

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from asd_bidsapp.reports.core import BLUE, GREY, VERMILION

FigureFactory = Callable[[], Figure]
"""A callable that creates a figure, so that plotting is deferred until the figure is saved."""

FIGURE_WIDTH = 10.0  # inches
DIVERGING_COLOURMAP = LinearSegmentedColormap.from_list("diverging", [BLUE, "white", VERMILION])
REFERENCE_LINE_STYLE: dict = {"color": GREY, "linestyle": ":", "linewidth": 1}
"""Keyword arguments of a line that marks chance level or zero."""
RC_PARAMS: dict = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.w_pad": 0.1,  # all formats share one layout; PNG text is wider
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,  # keep text editable
    "svg.fonttype": "none",
    "svg.hashsalt": "asd-bidsapp",
    "text.parse_math": False,  # a site name may contain dollar signs
}
SAVEFIG_OPTIONS: dict[str, dict] = {
    "svg": {"dpi": 150, "metadata": {"Date": None}},
    "pdf": {"dpi": 300, "metadata": {"CreationDate": None}},
    "png": {"dpi": 300, "pil_kwargs": {"compress_level": 3}},
}


def create_subplots(
    n_rows: int, n_columns: int, height: float, width: float = FIGURE_WIDTH, sharey: bool = False
) -> tuple[Figure, np.ndarray]:
    """Create a figure of `width` by `height` inches, and a flat row-major array of its axes."""
    figure = Figure((width, height), layout="constrained")
    return figure, np.ravel(figure.subplots(n_rows, n_columns, squeeze=False, sharey=sharey))


def truncate_label(label: object) -> str:
    """Convert `label` to a string of at most 60 characters, ending in "..." if truncated."""
    return str(label) if len(str(label)) <= 60 else f"{str(label)[:57]}..."


def render_figure(figure_factory: FigureFactory, file_formats: Collection[str]) -> dict[str, bytes]:
    """Create a figure once, and return its content in each of `file_formats`: svg, pdf or png."""
    content_by_format = {}
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        # A name whose glyphs the fonts lack is still readable in the report's tables.
        warnings.filterwarnings("ignore", "Glyph")
        figure = figure_factory()
        for file_format in file_formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=file_format, **SAVEFIG_OPTIONS[file_format])
            figure.set_layout_engine("none")  # reuse the layout, which takes half of the time
            content_by_format[file_format] = buffer.getvalue()
    return content_by_format


def render_svg(figure_factory: FigureFactory) -> bytes:
    """Create a figure, and return the content of its SVG file."""
    return render_figure(figure_factory, ["svg"])["svg"]
