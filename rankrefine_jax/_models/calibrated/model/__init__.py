"""What the model assumes. Every likelihood is written here, once.

For item `i` with label `y` and features `x`, which come from its prediction, scores and groups:

    u = T(y) = T(prediction) + a . x + group effects + e         `warp`, `features`
    z = rho * (u - group effects) + b . x + sqrt(1 - rho^2) n    `items`: how the judges see it
    P(left wins) = floor + (ceiling - floor) * Phi((z_left - z_right) / tau + nudge)    `judges`

`e` and `n` have unit variance, and `a`, `b` and the group effects are normal.
`priors` has the rest.
"""
