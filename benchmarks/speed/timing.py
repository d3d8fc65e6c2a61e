"""Timing that holds up on a busy machine: rivals take turns, and each keeps its best."""

import math
import time
from collections.abc import Callable
from typing import Any

import jax


def once(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def best(calls: dict[str, Callable[[], Any]], rounds: int = 3) -> dict[str, float]:
    """The least seconds that each call takes. The first round also absorbs compilation."""
    seconds = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)  # Lets the previous rival's threads stop spinning.
            deadline = time.perf_counter() + 0.05
            while time.perf_counter() < deadline:
                seconds[name] = min(seconds[name], once(call))
    return seconds
