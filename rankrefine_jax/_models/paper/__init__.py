"""RankRefine++ as published, with its baselines and diagnostics."""
