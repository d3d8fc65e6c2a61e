"""Apply a function of one valid query to a batch, under the rules for the inputs of `refine`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from rankrefine_jax._models.paper import density
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._numerics import blocks, shapes
from rankrefine_jax._numerics.shapes import ComparisonArrays

Result = TypeVar("Result")


def map_valid(
    function: Callable[..., Result], query: Query, comparisons: ComparisonArrays, **per_query: Array
) -> tuple[Result, Array]:
    """Call `function(query, masked, **per_query)` for each query, and say which were valid.

    An invalid query is given harmless numbers, so the caller must discard its result.
    """
    query, comparisons = density.check_shapes(query, comparisons)
    batch = comparisons.batch
    per_query = {name: shapes.per_query(name, x, batch) for name, x in per_query.items()}
    dtype = shapes.float_dtype(query, comparisons, per_query)
    working = shapes.working_dtype(dtype)

    def cast_back(x: Array) -> Array:
        return x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x

    def apply(given: tuple[Query, dict[str, Array]], row: ComparisonArrays) -> tuple[Result, Array]:
        query, valid_query = density.mask_query(given[0], working)
        masked, valid_comparisons = shapes.mask(row, working)
        result = function(query, masked, **jax.tree.map(lambda x: x.astype(working), given[1]))
        return jax.tree.map(cast_back, result), valid_query & valid_comparisons

    return blocks.map_queries(apply, batch, (query, per_query), comparisons)
