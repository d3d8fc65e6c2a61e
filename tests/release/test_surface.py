"""Every released name, argument, default, field, status code and flag is still there."""

import re
from pathlib import Path

from tests.release.surface import promises


def is_kept(promise, today):
    """A required argument may gain a default, since every old call then means what it did."""
    if found := re.fullmatch(r"(rr\..*: requires )\((.*)\)", promise):
        required = [line.removeprefix(found[1]) for line in today if line.startswith(found[1])]
        return any(set(re.findall(r"\w+", x)) <= set(found[2].split(", ")) for x in required)
    return promise in today or any(line.startswith(f"{promise}, default ") for line in today)


def test_an_argument_may_become_optional_but_not_required():
    strict = ["rr.f: requires (a, b)", "rr.f(b): positional or keyword 1"]
    loose = ["rr.f: requires (a)", "rr.f(b): positional or keyword 1, default None"]
    assert all(is_kept(line, loose) for line in strict)
    assert not any(is_kept(line, strict) or is_kept(line, []) for line in loose)


def test_every_released_promise_is_kept():
    released = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()
    assert released
    kept = set(promises())
    broken = [line for line in released if not is_kept(line, kept)]
    assert not broken, "These no longer hold:\n" + "\n".join(broken)
