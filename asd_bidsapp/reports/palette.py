"""Encode small arrays as indexed-colour PNG images.

All images share one palette: a greyscale, a diverging scale, a colour for missing values, and a
colour for each anatomical system.
"""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor

from asd_bidsapp.reports.core import (
    BLUE,
    COLOUR_CYCLE,
    VERMILION,
    to_data_uri,
)

GRADIENT_LENGTH = 65
# The palette index at which each section starts.
GREYSCALE_OFFSET = 0
DIVERGING_OFFSET = GRADIENT_LENGTH
MISSING_OFFSET = 2 * GRADIENT_LENGTH
SYSTEM_OFFSET = MISSING_OFFSET + 1

MISSING_COLOUR = "#f0e442"
# The Okabe-Ito colours, then Paul Tol's muted colours. All are visible on black.
SYSTEM_COLOURS = (
    *COLOUR_CYCLE[:-1],
    *("#ddcc77", "#aa4499", "#999933", "#44aa99", "#cc6677", "#117733", "#88ccee", "#882255"),
)


def _make_gradient(*stops: str) -> np.ndarray:
    """Interpolate linearly between colours, to RGB values of shape (GRADIENT_LENGTH, 3)."""
    channels = np.array([ImageColor.getrgb(stop) for stop in stops]).T
    positions = np.linspace(0, len(stops) - 1, GRADIENT_LENGTH)
    return np.column_stack(
        [np.interp(positions, range(len(stops)), channel) for channel in channels]
    )


_PALETTE = np.vstack(
    [
        _make_gradient("black", "white"),
        _make_gradient(BLUE, "white", VERMILION),
        *map(ImageColor.getrgb, (MISSING_COLOUR, *SYSTEM_COLOURS)),
    ]
).astype(np.uint8)


def map_values_to_palette(
    values: np.ndarray, vmin: float, vmax: float, offset: int = GREYSCALE_OFFSET
) -> np.ndarray:
    """Return the palette index of each value, in the gradient that starts at `offset`.

    Values are clipped to [vmin, vmax]. NaN maps to `MISSING_OFFSET`.
    """
    max_level = GRADIENT_LENGTH - 1
    levels = ((values - vmin) / (vmax - vmin) * max_level).clip(0, max_level).round()
    return np.where(np.isnan(values), MISSING_OFFSET, offset + levels).astype(np.uint8)


def encode_systems(systems: Sequence[str]) -> np.ndarray:
    """Return an integer code for each region's system, assigned in alphabetical order."""
    return np.unique(systems, return_inverse=True)[1]


def map_systems_to_palette(systems: Sequence[str]) -> np.ndarray:
    """Return the palette index of each region's system."""
    return (SYSTEM_OFFSET + encode_systems(systems) % len(SYSTEM_COLOURS)).astype(np.uint8)


def get_system_colours(systems: Sequence[str]) -> dict[str, str]:
    """Return the hexadecimal colour of each distinct system, in alphabetical order."""
    system_names = sorted(set(systems))
    return {
        name: SYSTEM_COLOURS[index % len(SYSTEM_COLOURS)] for index, name in enumerate(system_names)
    }


def encode_png(palette_indices: np.ndarray) -> str:
    """Return the PNG data URI of a uint8 array of shape (height, width)."""
    image = Image.fromarray(np.ascontiguousarray(palette_indices))
    image.putpalette(_PALETTE.tobytes())
    image.save(buffer := io.BytesIO(), "png", compress_level=1)
    return to_data_uri(buffer.getvalue(), "image/png")
