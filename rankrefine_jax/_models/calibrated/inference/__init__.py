"""Expectation propagation (Minka, 2001), its objective, the fit, and each item's marginal."""
