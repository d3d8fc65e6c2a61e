"""List the public surface of the imported package, one promise to a line.

A release adds its promises to `surface.txt`: `python tests/release/surface.py` prints them all.
"""

import dataclasses
import enum
import inspect
from pathlib import PurePath
from types import ModuleType
from typing import get_args, get_type_hints

import typer

import rankrefine_jax as rr
from rankrefine_jax._cli import app

# The classes that only the package constructs, with their public members.
OPAQUE = {
    "rr.Calibration": ["status"],
    "rr.TableCalibration": ["report", "status", "judges", "model", "save", "load"],
}


def promises():
    return [*of_module("rr", rr), *of_results(), *of_commands(typer.main.get_command(app))]


def of_results():
    """The classes that have no public name, found by what returns them."""
    fit = get_type_hints(rr.fit_table)["return"]
    report = get_type_hints(rr.TableCalibration)["report"]
    rows = {name: get_args(hint) for name, hint in get_type_hints(report).items()}
    for path, kind in {
        "rr.fit_table()": fit,
        "rr.infer()": get_type_hints(rr.infer)["return"],
        "report": report,
        "report.held_out[]": rows["held_out"][1],
        "report.sources[]": rows["sources"][0],
        "report.forecasts[]": rows["forecasts"][0],
    }.items():
        yield from of_class(path, kind)


def of_module(path, module):
    for name in module.__all__:
        own, thing = f"{path}.{name}", getattr(module, name)
        if isinstance(thing, ModuleType):
            yield f"{own}: module"
            yield from of_module(own, thing)
        elif isinstance(thing, type):
            yield f"{own}: class"
            yield from of_class(own, thing)
        else:
            yield from of_function(own, thing)


def of_function(path, function):
    """The line of required arguments makes a new one a break, and lets a new option pass."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    yield f"{path}: requires ({', '.join(sorted(required))})"
    for position, p in enumerate(parameters):
        place = "" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else f" {position}"
        default = "" if p.default is p.empty else f", default {shown(p.default)}"
        yield f"{path}({p.name}): {p.kind.description}{place}{default}"


def of_class(path, kind):
    if issubclass(kind, BaseException):
        builtin = [base for base in kind.__mro__ if base.__module__ == "builtins"]
        yield from (f"{path}: is a {base.__name__}" for base in builtin[:-2])
        return
    fields = list(getattr(kind, "_fields", ()))
    if issubclass(kind, enum.IntEnum):
        yield from (f"{path}.{name}: code {int(code)}" for name, code in kind.__members__.items())
    elif fields and path not in OPAQUE:
        # A caller may unpack a tuple, so even a field added at its end is a break.
        yield f"{path}: tuple ({', '.join(fields)})"
    elif dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
        if kind is rr.judges.LanguageModel:
            yield from of_function(path, kind)
    members = [name for name in dict.fromkeys([*fields, *vars(kind)]) if not name.startswith("_")]
    for name in members:
        if name not in OPAQUE.get(path, members) or name in getattr(kind, "__members__", ()):
            continue
        if name not in fields and callable(getattr(kind, name)):
            yield from of_function(f"{path}.{name}", getattr(kind, name))
        else:
            yield f"{path}.{name}: attribute"


def of_commands(group):
    for name, command in group.commands.items():
        path = f"rankrefine {name}"
        required = sorted(option.opts[0] for option in command.params if option.required)
        yield f"{path}: requires ({', '.join(required)})"
        # --items stands in for these two, which a released command line always gives.
        replaced = (
            {"--predictions", "--references"}
            if "items" in (x.name for x in command.params)
            else set()
        )
        if replaced:
            yield f"{path}: requires ({', '.join(sorted({*required, *replaced}))})"
        hints = get_type_hints(inspect.unwrap(command.callback))
        for option in command.params:
            takes = (
                "switch" if getattr(option, "is_flag", False) else value_type(hints[option.name])
            )
            default = "" if option.required else f", default {shown(option.default)}"
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{path} {flag}: {takes}{default}"
                if flag in replaced:
                    yield f"{path} {flag}: {takes}"
                if option.multiple:  # It can still be given once.
                    yield f"{path} {flag}: {takes}, repeatable{default}"


def value_type(hint):
    kinds = {hint, *get_args(hint)}
    return "number" if float in kinds else "integer" if int in kinds else "text"


def shown(default):
    return repr(str(default) if isinstance(default, PurePath) else default)


if __name__ == "__main__":
    print("\n".join(promises()))
