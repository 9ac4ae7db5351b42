"""How kernels are compiled and cached."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# No fast math, which would lose NaN. No reference counts, which cost more than a small search:
# kernels therefore cannot allocate, and take their scratch space as arguments.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_bound: dict[object, Callable[..., Any]] = {}


@cache
def _source_hash() -> str:
    """Of every file here. Numba looks only at a kernel's own, and would miss a change to what it imports."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[!.]*.py"))]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:16]


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Keeps compiled code in a private folder, under a name that changes with the kernels' source."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        self._py_file, self._line = path, function.__code__.co_firstlineno
        self._module = function.__module__.removeprefix(f"{__package__}.")

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> "_Locator":
        locator = cls(function, path)
        Path(locator.get_cache_path()).parents[1].mkdir(0o700, parents=True, exist_ok=True)
        locator.ensure_cache_path()
        return locator

    def get_cache_path(self) -> str:
        root = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("somstream"))
        return str(root / "kernels" / _source_hash() / self._module)

    def get_source_stamp(self) -> str:
        return _source_hash()

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _CacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: Any, data: Any) -> None:
        """Name the file after its key. Numba counts up, so two processes could give two kernels one name."""
        name = self._data_name(zlib.crc32(repr(key).encode()))
        self._save_data(name, data)
        self._save_index({**self._load_index(), key: name})


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CacheFile

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk only costs the next start its time.
            super().save_overload(signature, compiled)


def awaits_caching(function: Callable[..., Any]) -> bool:
    """Whether a kernel has a cache with nothing in it yet."""
    cache = cast(Any, function)._cache
    return isinstance(cache, _Cache) and not any(Path(cache.cache_path).iterdir())


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(OSError):  # With no writable folder, each process compiles for itself.
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compile a part of a kernel, which only kernels can call."""
    return cast(Function, numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function))


def read_only(array: Array) -> Array:
    """A read-only view. Users' arrays go in as these, since Numba compiles again for each kind."""
    view = array.view()
    view.setflags(write=False)
    return view


def bound(function: Function, variant: object, *arguments: Any) -> Function:
    """A kernel's code for arguments like these. It does not check their types, which saves microseconds.

    It is looked up once for each `variant`, which must therefore tell all their types apart.
    """
    if (compiled := _bound.get((function, variant))) is None:
        signature = tuple(map(numba.typeof, arguments))
        compiled = _bound[function, variant] = cast(Any, function).compile(signature)
    return cast(Function, compiled)


def run(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a kernel whose arguments always have the same types."""
    return bound(function, None, *arguments)(*arguments)
