import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankrefine_jax as rr
from rankrefine_jax._numerics import blocks

GOOD = {
    "prediction": np.zeros(4, "float32"),
    "std": 1.0,
    "ref_values": np.float32([-1, 0, 2]),
    "outcomes": np.ones((4, 3), "float32"),
    "temperature": 1.0,
}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prediction", np.zeros((4, 1))),
        ("std", np.ones(3)),
        ("temperature", np.ones((2, 4))),
        ("ref_values", np.zeros((4, 1))),
        ("ref_values", 0.0),
        ("ref_values", np.zeros((2, 4, 3))),
        ("weights", np.ones(4)),
        ("outcomes", 1.0),
        ("prior", (np.zeros(5), 1.0)),
        ("link", "cauchy"),
    ],
)
def test_a_wrong_shape_or_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        rr.refine(**GOOD | {name: value})
    with pytest.raises(ValueError, match=f"^{name} "):
        rr.log_posterior(0.0, **GOOD | {name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("std", None),
        ("prediction", ["a", "b", "c", "d"]),
        ("outcomes", [[1, 0], [1]]),
        ("ref_values", jnp.zeros(3, "complex64")),
        ("prior", 1.0),
    ],
)
def test_a_wrong_type_is_named(name, value):
    with pytest.raises(TypeError, match=f"^{name} "):
        rr.refine(**GOOD | {name: value})


@pytest.mark.parametrize(
    ("labels", "outcomes", "expected"),
    [
        ("float32", "bool", "float32"),
        ("float32", "float64", "float64"),
        ("int64", "int8", "float64"),
        ("float16", "int64", "float16"),
    ],
)
def test_results_take_the_floating_dtype(x64, labels, outcomes, expected):
    arguments = np.array(3, labels), 1, np.zeros(30, labels), (np.arange(30) < 15).astype(outcomes)
    refined = rr.refine(*arguments, temperature=1.0)
    assert refined.value.dtype == refined.std.dtype == expected
    assert rr.log_posterior(0.0, *arguments, temperature=1.0).dtype == expected
    assert float(refined.value) == pytest.approx(0.356223, rel=1e-3)


def test_large_integers_do_not_wrap_around():
    refined = rr.refine(5_000_000_000, 1e9, np.array([5_000_000_000]), [0.5], temperature=1e9)
    assert refined.value == np.float32(5e9)


def test_masked_entries_count_as_not_asked():
    outcomes = np.ma.array(GOOD["outcomes"], mask=np.eye(4, 3))
    np.testing.assert_array_equal(rr.refine(**GOOD | {"outcomes": outcomes}).count, [2, 2, 2, 3])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rr.refine(**GOOD | {"prediction": x, "temperature": float(x[0])}),
        lambda x: rr.log_posterior(x, **GOOD),
        lambda x: rr.fit_temperature(x, -x, [1, 0, 1, 1], penalty=float(x[0])),
        lambda x: rr.gate(x, float(x[0])),
    ],
)
def test_a_second_call_does_not_trace_or_compile(function):
    events = []

    def record(name, *_, **__):
        events.append(name)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        function(np.full(4, 0.5, "float32"))
        assert any("trace" in name for name in events)
        events.clear()
        function(np.full(4, 0.7, "float32"))
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
    assert events == []


@pytest.mark.parametrize(("batch", "block"), [((7,), 3), ((3, 5), 4), ((2, 1601), 2**14), ((), 8)])
def test_blocks_cover_every_query_once_and_share_one_trace(batch, block):
    chex.clear_trace_counter()
    add = chex.assert_max_traces(lambda scalar, row: scalar + row, n=1)
    scalars = np.arange(np.prod(batch), dtype="float32").reshape(batch)
    rows = np.arange(2 * np.prod(batch[-1:]), dtype="float32").reshape(*batch[-1:], 2)
    result = blocks.map_queries(add, batch, jnp.array(scalars), jnp.array(rows), block=block)
    np.testing.assert_array_equal(result, scalars[..., None] + rows)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_scratch_memory_does_not_grow_beyond_a_block(shared):
    def scratch(n):
        row, table = jax.ShapeDtypeStruct((n,), "float32"), jax.ShapeDtypeStruct((n, 3), "float32")
        refs = np.ones(3, "float32") if shared else table
        compiled = jax.jit(rr.refine).lower(row, row, refs, table, temperature=1.0).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(100_000_000) < 1.5 * scratch(1_000_000)
