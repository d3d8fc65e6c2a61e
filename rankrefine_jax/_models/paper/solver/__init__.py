"""How `refine` finds its modes.

`newton` converges on any valid query. Large batches first try a guess (`start`) and a step
(`series`) that is many times cheaper, and accepted only if its error bound allows. The step's sums
come from `sweeps`, `fused` or `table`, whichever suits the shapes; `batches` chooses, and hands the
rest to `newton`. `implicit` supplies the derivatives, whichever of them found the mode. With a
caller's own link or prior, `peaks` runs the same search as `newton` from several starts.

A *sweep* is one pass over a query's comparisons. A query is *settled* once a step is accepted.
"""
