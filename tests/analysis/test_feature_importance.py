"""The network and region tables, which aggregate the importance of the edges."""

import numpy as np
import pytest


def test_network_table_averages_edges(clinical_results):
    edges, networks = clinical_results.edges, clinical_results.networks
    pairs = edges[["network_1", "network_2"]].apply(lambda row: " ".join(sorted(row)), axis=1)
    expected = edges["haufe"].groupby(pairs).agg(["size", "mean"])
    actual = networks.set_index(networks["network_1"] + " " + networks["network_2"]).sort_index()
    np.testing.assert_allclose(actual[["n_edges", "haufe"]], expected, atol=1e-7)
    assert (networks["p_corrected"] >= networks["p"]).all()


def test_region_strength_is_root_mean_square(clinical_results):
    region_edges = clinical_results.edges.query("region_1 == 'r5' or region_2 == 'r5'")
    expected = np.sqrt((region_edges["haufe"] ** 2).mean())
    assert clinical_results.regions.loc[5, "strength"] == pytest.approx(expected, rel=1e-5)
