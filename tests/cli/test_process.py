"""The command as a process of its own: its cache, and Ctrl-C."""

import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import pytest

from tests.cli.test_refine import KEEPS_PROGRAMS, TEMP, arguments, assert_expected

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
START = "from {} import {} as main; main()".format(*PROJECT["scripts"]["rankrefine"].split(":"))
SAMPLE = ROOT / "tests/release/calibrations/v2-graded"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It needs HOME and POSIX signals.")
with_cache = pytest.mark.skipif(not KEEPS_PROGRAMS, reason="The command keeps none on this JAX.")


@pytest.fixture
def run(tmp_path):
    """Runs the command after some lines of Python. Its cache is under `tmp_path`."""

    def run(*words, before="", **variables):
        env = {k: x for k, x in os.environ.items() if "CACHE" not in k} | {"HOME": str(tmp_path)}
        env |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", **variables}
        command = [sys.executable, "-c", f"{before}\n{START}", *(words or [*arguments(), *TEMP])]
        return subprocess.run(command, capture_output=True, env=env, cwd=ROOT)

    return run


def entries(folder):
    return {path: path.read_bytes() for path in folder.rglob("*-cache")}


@pytest.mark.slow
def test_a_second_run_on_one_cache_says_what_the_first_said(run, tmp_path):
    """It fits, since only the fit calls LAPACK."""
    words = ["refine", *(f"--{name}={SAMPLE / name}.csv" for name in ("items", "comparisons"))]
    first, kept, second = run(*words), entries(tmp_path), run(*words)
    assert (first.returncode, second.returncode) == (0, 0), second.stderr
    assert second.stdout == first.stdout
    assert b"SIGILL" not in second.stderr
    assert bool(kept) == KEEPS_PROGRAMS
    assert entries(tmp_path) == kept
    assert any(tmp_path.rglob("traces/*")) == (jax.__version_info__ >= (0, 10, 2))


@pytest.mark.slow
@pytest.mark.parametrize("version", [(0, 8, 1), (0, 9, 2), (0, 10, 1)], ids=str)
def test_no_cache_is_kept_where_jax_is_known_to_mishandle_it(run, version):
    before = f"""
import atexit, jax
from rankrefine_jax._numerics import traces
jax.__version_info__ = {version}
atexit.register(lambda: print(bool(jax.config.jax_compilation_cache_dir), bool(traces._folder)))
"""
    said = run("--version", before=before).stdout.decode().splitlines()[-1]
    assert said == f"{version == (0, 8, 1)} False"


@with_cache
@pytest.mark.parametrize("damage", ["truncated", "no time"])
@pytest.mark.slow
def test_one_run_mends_a_damaged_cache(run, damage, tmp_path):
    quiet = run().stderr
    kept = entries(tmp_path)
    largest = max(kept, key=lambda path: len(kept[path]))
    if damage == "truncated":
        largest.write_bytes(kept[largest][:100])
    else:  # One entry has to be stored anew, beside another that lacks its file of access time.
        largest.unlink()
        largest.with_name(f"jit_other-{'0' * 64}-cache").touch()
    result = run()
    assert_expected(result.stdout)
    assert result.stderr == quiet
    assert largest.stat().st_size > 100
    assert all(path.read_bytes() == kept[path] for path in kept.keys() - {largest})


@pytest.mark.slow
@with_cache
def test_the_users_limit_on_the_cache_holds(run, tmp_path):
    result = run(JAX_COMPILATION_CACHE_MAX_SIZE="100")
    assert_expected(result.stdout)
    assert b"cache" not in result.stderr.lower()
    assert not entries(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("module", ["jax.numpy", "polars"])
def test_ctrl_c_in_a_garbage_collection_during_the_imports_stops_the_run(run, module):
    """Python drops what a collection's callback raises, and JAX has such a callback."""
    before = f"""
import gc, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, details):
    if event == "import" and details[0] == {module!r}:
        gc.callbacks.append(lambda *_: signal.raise_signal(signal.SIGINT))
        gc.collect()
        gc.callbacks.pop()
sys.addaudithook(interrupt)
"""
    result = run(before=before)
    assert (result.returncode, result.stdout) == (-signal.SIGINT, b"")
    assert b"Traceback" not in result.stderr


def test_ctrl_c_ends_the_process_while_another_thread_still_works(run):
    before = """
import signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, details):
    if event == "open" and str(details[0]).endswith(".csv"):
        threading.Thread(target=lambda: (time.sleep(60), print("waited", flush=True))).start()
        raise KeyboardInterrupt
sys.addaudithook(interrupt)
"""
    result = run(before=before)
    assert (result.returncode, result.stdout) == (128 + signal.SIGINT, b"")
