"""What the model assumes. Every likelihood is written here, once.

For an item with label `y`:

    u = T(y) = offset + the value's terms + random effects + e      `warp`, `terms`, `items`
    z = rho * (u - random effects) + the perception's terms + sqrt(1 - rho^2) n
    P(left wins) = floor + (ceiling - floor) * Phi((z_left - z_right + side offset) / tau)

`labels` and `judges` hold the two likelihoods, `priors` the parameters, and `tables` the data.
`docs/mathematics.md` has every formula.
"""
