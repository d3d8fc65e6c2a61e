"""Every released name, argument, default, field, status code and flag is still there."""

from pathlib import Path

from tests.release.surface import promises


def test_every_released_promise_is_kept():
    released = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()
    assert released
    kept = set(promises())
    broken = [line for line in released if line not in kept]
    assert not broken, "These no longer hold:\n" + "\n".join(broken)
