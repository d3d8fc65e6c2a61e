"""Compiling is most of a small job, so later runs reuse it. JAX's own variables come first."""

import logging
import os
import warnings
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs

from rankrefine_jax._numerics import traces

_MOST_BYTES = 200 * 10**6
_ENTRIES = f"*-{'[0-9a-f]' * 64}-cache"


def keep_compilations() -> None:
    # Before 0.10.0, a reloaded trace calls LAPACK uninitialised, and crashes (jax#29610). After
    # 0.8.1 and before 0.10.2, each loaded program prints false errors of SIGILL (jax#38445).
    is_recent = jax.__version_info__ >= (0, 10, 2)
    is_sound = is_recent or jax.__version_info__ <= (0, 8, 1)
    if is_sound and jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rankrefine"))
        _unless_set("jax_compilation_cache_max_size", _MOST_BYTES)
    _unless_set("jax_persistent_cache_min_compile_time_secs", 0.1)
    # A damaged or read-only cache costs time and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    warnings.filterwarnings("ignore", "Cache value for key .* exceeds the maximum cache size")

    folder, most, is_enabled = (
        jax.config.values[f"jax_{name}"]
        for name in (
            "compilation_cache_dir",
            "compilation_cache_max_size",
            "enable_compilation_cache",
        )
    )
    if not (is_enabled and folder and most) or "://" in folder:
        return
    if most > 0:
        _restore_times(Path(folder))
    _replace_damaged_entries(Path(folder))
    if is_recent:
        traces.keep_in(Path(folder) / "traces")


def _unless_set(setting: str, value: float) -> None:
    if setting.upper() not in os.environ:
        jax.config.update(setting, value)


def _restore_times(folder: Path) -> None:
    """JAX stores nothing more in a bounded cache if one entry lacks its time (jax#39880)."""
    with suppress(OSError):
        for entry in folder.glob(_ENTRIES):
            entry.with_name(entry.name.removesuffix("cache") + "atime").touch()


def _replace_damaged_entries(folder: Path) -> None:
    """JAX never overwrites an entry, even one that it cannot read. Only its log names the file."""
    logger = logging.getLogger("jax._src.compiler")
    level = logger.getEffectiveLevel()

    def on_record(record: logging.LogRecord) -> bool:
        match record.args:
            case (_, str(key)) if "CACHE MISS" in str(record.msg):
                with suppress(OSError):
                    (folder / f"{key}-cache").unlink()
        return record.levelno >= level

    logger.setLevel(logging.DEBUG)
    logger.addFilter(on_record)
