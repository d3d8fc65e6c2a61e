"""The paper's experiments, on the twelve public sets with a simulated judge."""
