"""The calibrated model: one generative model of all the items, their scores and the answers.

`model/` states it, `inference/` fits and solves it, and the modules here are its public functions.
"""
