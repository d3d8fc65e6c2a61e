"""The calibrated model: one generative model of all the items, their scores and the answers.

`model/` states it, `inference/` holds the approximations, and `arrangement/` prepares a study for
them. `fitted` and `solver` put those together, for the public `studies` and `posteriors`.
"""
