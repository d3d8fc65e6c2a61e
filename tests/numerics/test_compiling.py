import contextlib
import functools
import gc
import threading

import numpy as np
import pytest
from jax.extend.backend import get_backend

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


def test_ever_new_shapes_keep_a_bounded_number_of_programs(monkeypatch):
    bounded = functools.lru_cache(3)(compiling._jitted.__wrapped__)
    assert compiling._jitted.cache_info().maxsize
    monkeypatch.setattr(compiling, "_jitted", bounded)
    double = compiling.quick_jit(lambda x: x + x)

    def programs_after(sizes):
        for size in sizes:
            np.testing.assert_array_equal(double(np.ones(size, "float32")), np.full(size, 2))
        gc.collect()
        return len(get_backend().live_executables())

    assert programs_after(range(1, 4)) >= programs_after(range(4, 12))


def test_ctrl_c_does_not_wait_for_the_compiler():
    may_end = threading.Event()
    with contextlib.suppress(KeyboardInterrupt), compiling.Ahead() as ahead:
        work = ahead.submit(may_end.wait, 60)
        raise KeyboardInterrupt
    assert work.cancelled() or not work.done()
    may_end.set()
