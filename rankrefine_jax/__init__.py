"""Refine a regressor's predictions with pairwise comparisons."""
