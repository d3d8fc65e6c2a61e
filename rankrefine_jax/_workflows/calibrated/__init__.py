"""The calibrated model on tables: fitting, refining, reporting and choosing pairs."""
