"""The graph features of Yin et al. (2021), compared with NetworkX."""

import networkx as nx
import numpy as np
import pytest

from asd_bidsapp.timeseries import THRESHOLDS
from asd_bidsapp.timeseries.connectivity import compute_pearson
from asd_bidsapp.timeseries.graph_features import compute_adjacency, compute_graph_features
from tests.support.signals import simulate_correlated_regions


def is_edge(correlation, threshold):
    if threshold == "positive":
        return correlation > 0
    if threshold == "negative":
        return correlation < 0
    return abs(correlation) >= float(threshold)


@pytest.mark.parametrize("threshold", THRESHOLDS)
def test_graph_features_match_networkx(threshold):
    matrix = compute_pearson(simulate_correlated_regions(3, n_regions=40))
    signed_graph, positive_graph = nx.empty_graph(40), nx.empty_graph(40)
    for edge in zip(*np.triu_indices(40, 1), strict=True):
        if is_edge(matrix[edge], threshold):
            signed_graph.add_edge(*edge, weight=np.sign(matrix[edge]))
            if matrix[edge] > 0:
                positive_graph.add_edge(*edge)
    spectrum = nx.laplacian_spectrum(signed_graph)
    expected = [
        *(spectrum - spectrum.min()) / np.ptp(spectrum),
        nx.degree_assortativity_coefficient(positive_graph) if positive_graph.size() else 0,
        nx.average_clustering(positive_graph),
        2 * np.mean([degree for _, degree in positive_graph.degree]),
    ]
    np.testing.assert_allclose(compute_graph_features(matrix, threshold), expected, atol=1e-9)


def test_empty_graph_has_zero_features():
    assert not compute_adjacency(np.eye(5), "0").any()
    assert not compute_graph_features(np.eye(5), "0.6").any()
