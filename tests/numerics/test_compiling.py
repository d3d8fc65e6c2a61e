import numpy as np
import pytest

from rankrefine_jax._numerics import compiling


@pytest.mark.parametrize(
    "option",
    [{"xla_no_such_option": True}, {"xla_llvm_disable_expensive_passes": "no truth value"}],
)
def test_an_option_that_xla_refuses_is_left_out_and_the_others_stay(option, monkeypatch):
    monkeypatch.setattr(compiling, "_QUICK_OPTIONS", compiling._QUICK_OPTIONS | option)
    x = np.arange(3, dtype="float32")
    np.testing.assert_array_equal(compiling.quick_jit(lambda x: x + x)(x), 2 * x)
    with compiling.Ahead() as ahead:
        _, compiled = ahead.compile(lambda x: x * x, x)
    np.testing.assert_array_equal(compiled.result()(x), x**2)
    kept = compiling._accepted(*compiling._QUICK_OPTIONS.items())
    assert "xla_backend_optimization_level" in kept
