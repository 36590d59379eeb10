"""The modules that a script can import.

The sandbox has no file system, so the sources of the standard library and the time zones are embedded at build time.
"""

import builtins
import csv
import importlib
import io
import sys
import zlib
import zoneinfo
import zoneinfo._common
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

# Imported at build time, so that importing them costs a script nothing.
_PRELOADED_MODULES = """
    abc asyncio base64 binascii bisect calendar collections contextlib copy csv dataclasses datetime decimal difflib
    enum fnmatch fractions functools gzip hashlib heapq hmac html html.parser io itertools json math operator os pathlib
    pprint random re secrets statistics string struct sys textwrap time traceback typing unicodedata urllib.parse uuid
    xml.dom.minidom xml.etree.ElementTree zipfile zlib zoneinfo
""".split()
_ON_DEMAND_MODULES = """
    array ast cmath codecs colorsys configparser contextvars email glob graphlib http inspect ipaddress keyword locale
    logging mimetypes numbers pickle queue quopri shlex sqlite3 tarfile tomllib types warnings weakref
""".split()
# The standard library imports these on first use. C code imports `_strptime` through the script's `__import__`.
_INTERNAL_MODULES = """
    __future__ _pylong _strptime copyreg encodings.ascii encodings.cp437 encodings.latin_1 encodings.utf_8_sig
""".split()
_ALLOWED_NAMES = frozenset(name.partition(".")[0] for name in _PRELOADED_MODULES + _ON_DEMAND_MODULES)
_HIDDEN_ALLOWED_NAMES = frozenset(name.partition(".")[0] for name in _INTERNAL_MODULES) | {"builtins"}
_NETWORK_MODULES = ("aiohttp", "http.client", "http.server", "httpx", "requests", "socket", "urllib.request", "urllib3")
_UNEMBEDDED_PACKAGES = frozenset(
    "_pyrepl ctypes curses dbm ensurepip idlelib multiprocessing profiling pydoc_data site-packages test tkinter "
    "turtle.py turtledemo unittest venv wsgiref xmlrpc".split()
)


class _ScriptSys(ModuleType):
    """A script's `sys`. Scripts use `maxsize` as infinity, and WebAssembly's own is only 2**31 - 1."""

    maxsize = 2**63 - 1

    def __getattr__(self, name: str) -> Any:
        return getattr(sys, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(sys, name, value)


_script_sys = _ScriptSys("sys")


def import_allowed_module(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
) -> ModuleType:
    """Replace a script's `__import__`. This gives a clear error; the sandbox itself is what denies access."""
    package = name.partition(".")[0]
    full_names = [name, package, *(f"{name}.{member}" for member in fromlist or ())]
    if network_module := next((candidate for candidate in full_names if candidate in _NETWORK_MODULES), None):
        hint = "A script has no network: call `await api.NAME(...)`. "
        raise ModuleNotFoundError(f"No module named {network_module!r}. {hint}{_list_modules()}", name=network_module)
    if package not in _ALLOWED_NAMES and package not in _HIDDEN_ALLOWED_NAMES:
        raise ModuleNotFoundError(f"No module named {name!r}. {_list_modules()}", name=name)
    if name == "sys":
        return _script_sys
    return builtins.__import__(name, globals, locals, fromlist, level)


def is_allowed_module(name: str) -> bool:
    return name in _ALLOWED_NAMES


def _list_modules() -> str:
    names = sorted("urllib.parse" if name == "urllib" else name for name in _ALLOWED_NAMES)
    return f"The available modules are {', '.join(names)}."


class _EmbeddedImporter(Loader):
    """Imports modules from compressed sources in memory."""

    def __init__(self, directory: Path) -> None:
        self._sources: dict[str, tuple[bytes, bool]] = {}  # by module name; the flag marks a package
        for path in directory.rglob("*.py"):
            relative_path = path.relative_to(directory)
            name = ".".join(relative_path.with_suffix("").parts).removesuffix(".__init__")
            if relative_path.parts[0] not in _UNEMBEDDED_PACKAGES and name not in sys.modules:
                self._sources[name] = (zlib.compress(path.read_bytes(), 1), path.stem == "__init__")

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=self._sources[name][1]) if name in self._sources else None

    def exec_module(self, module: ModuleType) -> None:
        source = zlib.decompress(self._sources[module.__name__][0])
        exec(compile(source, f"<{module.__name__}>", "exec", dont_inherit=True), vars(module))


def _embed_time_zones() -> None:
    directory = Path(str(files("tzdata") / "zoneinfo"))
    names = (files("tzdata") / "zones").read_text().split()
    zones = {name: (directory / name).read_bytes() for name in names}

    def open_zone(name: str) -> io.BytesIO:
        if name not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {name}")
        return io.BytesIO(zones[name])

    zoneinfo.reset_tzpath([])
    vars(zoneinfo._common).update(load_tzdata=open_zone)
    vars(zoneinfo).update(available_timezones=lambda: set(zones))


def install() -> None:
    """Load or embed every module, and remove the importer that reads files."""
    for name in _PRELOADED_MODULES + _INTERNAL_MODULES:
        importlib.import_module(name)
    _embed_time_zones()
    set_field_size_limit = csv.field_size_limit  # scripts commonly pass `sys.maxsize`
    vars(csv).update(field_size_limit=lambda *limit: set_field_size_limit(*(min(size, sys.maxsize) for size in limit)))
    sys.meta_path[-1] = _EmbeddedImporter(Path(zoneinfo.__file__).parents[1])
