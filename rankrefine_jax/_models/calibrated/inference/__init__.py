"""Expectation propagation over the pairs, the fit that climbs its evidence, and the marginals."""
