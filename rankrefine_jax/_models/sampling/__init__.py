"""Posteriors under NumPyro: models for its samplers, and checks of the fast methods by NUTS."""
