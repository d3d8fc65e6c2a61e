"""How `refine` finds its modes.

`newton` converges on any valid query. Large batches first try `sweeps` or `table`, which are many
times cheaper and accept an answer only if its error bound allows; `batches` hands the rest to
`newton`. `implicit` supplies the derivatives, whichever of them found the mode.
"""
