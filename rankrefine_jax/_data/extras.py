"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from rankrefine_jax._data.messages import InputError


class MissingExtraError(ModuleNotFoundError, InputError):
    """An optional dependency is not installed. As an `InputError`, commands print it plainly."""


def import_extra(package: str, *, extra: str, purpose: str) -> ModuleType:
    """Import a package that one of this project's extras installs."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
    raise MissingExtraError(
        f"{purpose} needs the {package} package. Install it with: pip install {package} "
        f'(or, in a clone of this project: pip install ".[{extra}]")',
        name=package,
    )
