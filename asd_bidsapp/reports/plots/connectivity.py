"""Plot edges and networks: Haufe patterns, QC-FC, and the figures of Heinsfeld (2017)."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.io.derivatives.summary import pluralise_control_name
from asd_bidsapp.models.heinsfeld import MIN_CLASS_PROBABILITY, RemovalCurves
from asd_bidsapp.reports.core import BLUE, GREY, VERMILION
from asd_bidsapp.reports.plots.style import (
    DIVERGING_COLOURMAP,
    FIGURE_WIDTH,
    REFERENCE_LINE_STYLE,
    FigureFactory,
    create_subplots,
    truncate_label,
)
from asd_bidsapp.stats.confounds import MotionEffects
from asd_bidsapp.timeseries.connectivity import get_edge_indices

MAX_GLASS_BRAIN_EDGES = 50
MIN_NETWORK_PAIR_EDGES = 3


def plot_top_edges(edge_table: pd.DataFrame, atlas_regions: Regions) -> Figure:
    """Plot the strongest edges of the Haufe pattern on a glass brain.

    `edge_table` is sorted by decreasing strength, and indexed by position in the connectome vector.
    """
    from nilearn.plotting import plot_connectome

    top_edges = edge_table["haufe"].head(MAX_GLASS_BRAIN_EDGES)
    centres = np.array(atlas_regions.centres)
    node_indices, (rows, columns) = np.unique(
        np.array(get_edge_indices(len(centres)))[:, top_edges.index], return_inverse=True
    )
    adjacency = np.zeros((len(node_indices), len(node_indices)))
    adjacency[rows, columns] = adjacency[columns, rows] = top_edges
    figure = Figure((FIGURE_WIDTH, 3.6))
    plot_connectome(
        adjacency,
        centres[node_indices],
        node_color=GREY,
        node_size=12,
        edge_cmap=DIVERGING_COLOURMAP,
        edge_kwargs={"linewidth": 1.6},
        axes=figure.add_axes((0, 0, 0.97, 1)),
        figure=figure,
    )
    return figure


def plot_network_pairs(network_pairs: pd.DataFrame) -> Figure:
    """Plot a heatmap of the Haufe pattern by network pair, with a star at corrected p < 0.05.

    A pair with fewer than `MIN_NETWORK_PAIR_EDGES` edges is masked, because its strength is often
    extreme by chance.
    """
    mirrored = network_pairs.rename(columns={"network_1": "network_2", "network_2": "network_1"})
    cells = pd.concat([network_pairs, mirrored]).drop_duplicates(["network_1", "network_2"])
    pivot_table = cells.pivot(index="network_1", columns="network_2")
    strength = pivot_table["strength"].where(pivot_table["n_edges"] >= MIN_NETWORK_PAIR_EDGES)
    limit = np.nan_to_num(strength.abs().max(axis=None)) or 1
    height = max(5.2, 0.3 * len(strength) + 2)
    figure, (ax,) = create_subplots(1, 1, height, height + 1.4)
    ax.set_facecolor("0.92")
    mesh = ax.pcolormesh(
        strength, cmap=DIVERGING_COLOURMAP, vmin=-limit, vmax=limit, edgecolors="white"
    )
    rows, columns = np.nonzero(pivot_table["p_corrected"].to_numpy() < 0.05)
    ax.plot(columns + 0.5, rows + 0.5, "k*")
    ticks, labels = np.arange(len(strength)) + 0.5, list(map(truncate_label, strength.index))
    ax.set_xticks(ticks, labels, rotation=45, ha="right")
    ax.set_yticks(ticks, labels)
    ax.invert_yaxis()
    figure.colorbar(mesh, label="Strength of the Haufe pattern", shrink=0.8)
    return figure


def plot_region_strength(region_table: pd.DataFrame) -> Figure:
    """Plot each region on a glass brain, coloured by its `strength` and sized by its rank."""
    from nilearn.plotting import plot_markers

    sorted_table = region_table.sort_values("strength")
    strength = sorted_table["strength"].to_numpy()
    figure = Figure((FIGURE_WIDTH, 3.6))
    plot_markers(
        strength,
        sorted_table[["x", "y", "z"]].to_numpy(),
        node_size=6 + 70 * np.linspace(0, 1, len(region_table)) ** 4,
        node_cmap="Oranges",
        axes=figure.add_axes((0, 0, 0.97, 1)),
        figure=figure,
    )
    return figure


def plot_qcfc(effects: MotionEffects) -> Figure:
    """Plot the QC-FC histogram, and QC-FC against edge length if regions have coordinates."""
    has_distance = np.isfinite(effects.distances)
    figure, axes = create_subplots(1, 1 + int(has_distance.any()), 3.0)
    axes[0].stairs(*np.histogram(effects.correlations, 50), fill=True, color=BLUE)
    axes[0].axvline(0, **REFERENCE_LINE_STYLE)
    axes[0].set(xlabel="QC-FC correlation", ylabel="Edges")
    for ax in axes[1:]:
        counts, x_bins, y_bins = np.histogram2d(
            effects.distances[has_distance], effects.correlations[has_distance], 40
        )
        ax.pcolormesh(
            x_bins, y_bins, np.ma.masked_equal(counts.T, 0), cmap="Blues", rasterized=True
        )
        ax.axhline(0, **REFERENCE_LINE_STYLE)
        ax.set(xlabel="Distance between the regions, mm", ylabel="QC-FC correlation")
    return figure


MAX_CHORDS = 150


def build_biomarker_figures(
    curves: RemovalCurves,
    weights: np.ndarray,
    class_correlations: np.ndarray,
    regions: Regions,
    case_name: str,
    control_name: str,
) -> dict[str, FigureFactory]:
    """Return the removal curves and, if any edge is relevant, the chord diagrams.

    `weights` has shape (n_edges,). `class_correlations` has shape (2, n_edges), controls first.
    """
    factories: dict[str, FigureFactory] = {
        "removal": partial(_plot_removal_curves, curves, case_name, control_name)
    }
    if len(curves.relevant_edges):
        class_names = pluralise_control_name(control_name), case_name
        factories["chords"] = partial(
            _plot_chord_diagrams,
            curves.relevant_edges,
            weights,
            class_correlations,
            regions,
            class_names,
        )
    return factories


def _plot_removal_curves(curves: RemovalCurves, case_name: str, control_name: str) -> Figure:
    figure, (ax,) = create_subplots(1, 1, 3.6, 8)
    ax.axhline(MIN_CLASS_PROBABILITY, **REFERENCE_LINE_STYLE)
    counts = curves.removed_counts
    for label, (name, colour) in enumerate(
        [(truncate_label(control_name), BLUE), (truncate_label(case_name), VERMILION)]
    ):
        ax.plot(
            counts,
            curves.ranked_probabilities[label],
            c=colour,
            label=f"{name}, least relevant first",
        )
        ax.plot(
            counts, curves.random_probabilities[label], "--", c=colour, label=f"{name}, at random"
        )
    ax.set(xlabel="Edges replaced by the other class's mean", ylabel="Probability of the class")
    ax.set_ylim(0, 1)
    ax.legend(loc="lower left")
    return figure


def _plot_chord_diagrams(
    edge_indices: np.ndarray,
    weights: np.ndarray,
    class_correlations: np.ndarray,
    regions: Regions,
    class_names: tuple[str, str],
) -> Figure:
    """Plot the strongest between-system edges, for each class and each sign of correlation."""
    systems, system_indices = np.unique(regions.systems, return_inverse=True)
    # Regions are ordered around the circle by system, with a gap after each system.
    gap = max(1, len(system_indices) // 40)
    positions = np.argsort(np.argsort(system_indices, kind="stable")) + gap * system_indices
    angles = 2 * np.pi * positions / (len(positions) + gap * len(systems))

    endpoints = np.array(get_edge_indices(len(angles)))[:, edge_indices]
    is_between_systems = system_indices[endpoints[0]] != system_indices[endpoints[1]]
    is_eligible = is_between_systems | (len(systems) == 1)
    figure, axes = create_subplots(2, 2, 9.6)
    for row, label in zip(axes.reshape(2, 2), (1, 0), strict=True):
        correlations = class_correlations[label, edge_indices]
        strength = np.abs(correlations * weights[edge_indices])
        for ax, (sign, title, colour) in zip(
            row,
            [(-1, "negative correlations", BLUE), (1, "positive correlations", VERMILION)],
            strict=True,
        ):
            selected = np.flatnonzero(is_eligible & (np.sign(correlations) == sign))
            selected = selected[np.argsort(strength[selected])][-MAX_CHORDS:]
            _draw_chords(ax, angles[endpoints[:, selected]], strength[selected], colour)
            _draw_system_arcs(ax, angles, systems, system_indices)
            ax.set_title(f"Relevant edges with {title}, in {truncate_label(class_names[label])}")
    return figure


def _draw_chords(ax: Axes, endpoint_angles: np.ndarray, strength: np.ndarray, colour: str) -> None:
    if not len(strength):
        ax.text(0, 0, "none", ha="center", color=GREY)
        return
    t = np.linspace(0, 1, 24)
    start, end = np.exp(1j * endpoint_angles)[..., None]
    curves = (1 - t) ** 2 * start + t**2 * end  # Bezier curves with the centre as control point
    relative_strength = strength / (strength.max() or 1)
    lines = LineCollection(
        list(np.stack([curves.real, curves.imag], axis=-1)),
        colors=colour,
        linewidths=0.3 + 2 * relative_strength,
    )
    lines.set_alpha(0.15 + 0.7 * relative_strength)
    ax.add_collection(lines)


def _draw_system_arcs(
    ax: Axes, angles: np.ndarray, systems: np.ndarray, system_indices: np.ndarray
) -> None:
    for index, system in enumerate(systems):
        system_angles = angles[system_indices == index]
        arc = np.linspace(system_angles.min() - 0.01, system_angles.max() + 0.01, 30)
        ax.plot(1.04 * np.cos(arc), 1.04 * np.sin(arc), c=GREY, lw=5, solid_capstyle="butt")
        label_angle = system_angles.mean()
        is_on_left = np.cos(label_angle) < 0
        ax.text(
            1.1 * np.cos(label_angle),
            1.1 * np.sin(label_angle),
            truncate_label(system),
            rotation=np.degrees(label_angle) + 180 * is_on_left,
            rotation_mode="anchor",
            ha="right" if is_on_left else "left",
            va="center",
            size=8,
        )
    ax.set(xlim=(-1.55, 1.55), ylim=(-1.55, 1.55), aspect="equal")
    ax.axis("off")
