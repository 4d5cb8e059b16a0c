"""Imports plugin.py while the plugin is built. Each instance starts from the memory as it is then."""

import ast
import contextlib
import importlib
import importlib.util
import json
import sys
import traceback
from collections.abc import Iterable
from types import ModuleType

from .routes import ROUTES

# Where componentize-py puts the folders that build.py gives it.
PROJECT, HELPERS, PACKAGES = "/0/", "/1/", "/2/"

# build.py shows what lies between two of these.
FENCE = "\n==sconce==\n"

# The standard library imports these only on first use, and an instance has no files.
LATE_IMPORTS = ["_strptime", "unicodedata"] + [
    f"encodings.{name}"
    for name in [
        "ascii",
        "cp1252",
        "idna",
        "latin_1",
        "unicode_escape",
        "utf_8_sig",
        "utf_16",
        "utf_16_be",
        "utf_16_le",
    ]
]

NEEDS = {
    "template": "render(model, conversation)",
    "sampler": "begin(turn, plan)",
    "formatter": "begin(turn)",
}


class Mismatch(Exception):
    """plugin.py does not have what plugin.json says."""


def load_plugin() -> ModuleType:
    sys.dont_write_bytecode = True
    try:
        plugin = importlib.import_module("plugin")
        with open(f"{PROJECT}plugin.json", "rb") as file:
            _compare(plugin, json.load(file))
        _import_ahead()
    except Mismatch as mismatch:
        raise RuntimeError(f"{FENCE}{mismatch}{FENCE}") from None
    except BaseException as exception:  # noqa: BLE001
        raise RuntimeError(f"{FENCE}{describe(exception)}{FENCE}") from None
    return plugin


def describe(exception: BaseException) -> str:
    """The message, and then the places in the author's code and its packages, innermost first."""
    places = []
    for frame, line in traceback.walk_tb(exception.__traceback__):
        file = frame.f_code.co_filename
        if file.startswith((PROJECT, PACKAGES)):
            places.append(f"  at {file[len(PROJECT) :]}:{line} in {frame.f_code.co_qualname}")
    message = str(exception)
    if isinstance(exception, SyntaxError) and exception.filename:
        message = exception.msg
        places.append(f"  at {exception.filename.removeprefix(PROJECT)}:{exception.lineno}")
    if isinstance(exception, ModuleNotFoundError):
        message += "; list its package in requirements.txt, and import it at the top of a file"
    return "\n".join([f"{type(exception).__name__}: {message[:2000]}", *places[:-21:-1]])


def _compare(plugin: ModuleType, manifest: dict) -> None:
    asked = (manifest.get("capabilities") or []) + (manifest.get("optional_capabilities") or [])
    for needed in NEEDS.get(manifest["kind"]), "run_job(id, input)" if "jobs" in asked else None:
        if needed and not callable(getattr(plugin, needed.partition("(")[0], None)):
            raise Mismatch(f"plugin.py must define `{needed}`")
    listed = {" ".join(route.split()) for route in manifest.get("routes") or []}
    served = {route.written for route in ROUTES}
    if unserved := listed - served:
        raise Mismatch(f"plugin.json has the route `{min(unserved)}`, but no `@route` serves it")
    if unlisted := served - listed:
        raise Mismatch(f"add `{min(unlisted)}` to the `routes` in plugin.json")


def _import_ahead() -> None:
    """Imports what the author's functions would import as they run."""
    wanted = LATE_IMPORTS
    seen: set[str] = set()
    while True:
        for name in wanted:
            # It may be a function's name, or in a branch that is never taken.
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        files = {vars(module).get("__file__") or "": module for module in _modules()}
        own = [file for file in files.keys() - seen if file.startswith(PROJECT)]
        if not own:
            return
        seen.update(own)
        wanted = [name for file in own for name in _imports_in(file, files[file].__package__)]


def _modules() -> list[ModuleType]:
    return [module for module in sys.modules.values() if isinstance(module, ModuleType)]


def _imports_in(file: str, package: str | None) -> Iterable[str]:
    with open(file, "rb") as source:
        tree = ast.parse(source.read())
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    for node in (inner for function in functions for inner in ast.walk(function)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
