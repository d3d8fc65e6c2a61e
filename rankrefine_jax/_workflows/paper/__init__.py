"""The paper's variants and baselines on a study."""
