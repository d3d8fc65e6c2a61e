"""Sorting, counting and sampling a study, in NumPy: XLA would take seconds to compile it."""
