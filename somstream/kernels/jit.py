"""How kernels are compiled and cached."""

import gc
import hashlib
import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba import types
from numba.core import caching, codegen, compiler
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# No fast math, which would lose NaN. No reference counts, which cost more than a small search:
# kernels therefore cannot allocate, and take their scratch space as arguments.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_UNUSED_SECONDS = 30 * 86400  # after which the cache of another release is deleted
_compiled: dict[object, Callable[..., Any]] = {}


@cache
def _source_hash() -> str:
    """Of the compiler and every file here. Numba would miss a change to what a kernel's own file imports."""
    tools = f"{sys.implementation.cache_tag} {numba.__version__}".encode()
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[!.]*.py"))]
    return hashlib.sha256(b"\0".join([tools, *sources])).hexdigest()[:16]


@cache
def _cache_folder(root: Path) -> Path:
    """This release's folder, marked as used. Those that no process has opened for long are deleted."""
    folder = root / "kernels" / _source_hash()
    with suppress(OSError):
        _make_folder(folder.parent)
        _make_folder(folder)
        os.utime(folder)
        for other in folder.parent.glob("[0-9a-f]" * len(folder.name)):
            if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
    return folder


def _own_folder() -> Path:
    return _cache_folder(Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("somstream")))


def _make_folder(path: Path) -> None:
    """A private folder that can be used, whatever was there."""
    if path.is_file():
        path.unlink(missing_ok=True)
    path.mkdir(0o700, parents=True, exist_ok=True)
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        path.chmod(0o700)


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Keeps compiled code in a private folder, under a name that changes with the kernels' source."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        self._py_file, self._line = path, function.__code__.co_firstlineno
        self._module = function.__module__.removeprefix(f"{__package__}.")

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> "_Locator":
        return cls(function, path)

    def ensure_cache_path(self) -> None:
        path = Path(self.get_cache_path())
        for folder in (path.parents[1], path.parent, path):
            _make_folder(folder)

    def get_cache_path(self) -> str:
        return str(_own_folder() / self._module)

    def get_source_stamp(self) -> str:
        return _source_hash()

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _CacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """One file for each compiled kernel, named after its key, so that there is no index to go wrong.

    It starts with a checksum, since damaged machine code would crash the process, or give wrong answers.
    """

    def save(self, key: Any, data: Any) -> None:
        path, content = self._path(key), self._dump(data)
        shutil.rmtree(path, ignore_errors=True)  # A folder in its place could not be replaced.
        with self._open_for_write(str(path)) as file:
            file.write(_checksum(path, content) + content)

    def load(self, key: Any) -> Any:
        path = self._path(key)
        stored = path.read_bytes()
        checksum, content = stored[:32], stored[32:]
        return pickle.loads(content) if checksum == _checksum(path, content) else None

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr(key).encode()).digest()
        return Path(self._data_path(self._data_name(int.from_bytes(digest[:8]))))


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CacheFile

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # Whatever is wrong, the kernel is compiled and saved again.
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full or read-only disk only costs the next start its time.
            super().save_overload(signature, compiled)


class _PartLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code of a part of a kernel, which is only ever copied into kernels.

    Numba would also optimize each part with all that it calls, and make machine code that never runs.
    """

    def _optimize_functions(self, module: Any) -> None:
        """Numba's passes here only take out reference counts, and kernels have none."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Once it is final, Numba would write a pointer into its machine code."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class _PartCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def awaits_caching(group: str) -> bool:
    """Whether the cache can be written, and no process has yet noted that a group of kernels is in it."""
    folder = _own_folder()
    return os.access(folder, os.W_OK | os.X_OK) and not (folder / f"{group}.cached").exists()


def note_cached(group: str) -> None:
    with suppress(OSError):
        (_own_folder() / f"{group}.cached").touch()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compile a part of a kernel, which only kernels can call."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options, pipeline_class=_PartCompiler)(function))


def read_only(array: Array) -> Array:
    """A read-only view. A kernel that is called without `run` is compiled again for each kind of array."""
    view = array.view()
    view.setflags(write=False)
    return view


def _type_of(value: Any) -> Any:
    """With every array taken to be writable, so that a read-only one needs no kernel of its own."""
    kind = numba.typeof(value)
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(_type_of, value)), type(value))
    return kind.copy(readonly=False) if isinstance(kind, types.Array) else kind


@contextmanager
def _without_collections() -> Iterator[None]:
    """The compiler makes so many objects that looking for garbage among them takes a tenth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def bound(function: Function, variant: object, *arguments: Any) -> Function:
    """A kernel's code for arguments like these. It does not check their types, which saves microseconds.

    It is looked up once for each `variant`, which must therefore tell all their types apart. Whether an array
    is read-only makes no difference.
    """
    if (compiled := _compiled.get((function, variant))) is None:
        with _without_collections():
            compiled = cast(Any, function).compile(tuple(map(_type_of, arguments)))
        _compiled[function, variant] = compiled
    return compiled  # type: ignore[return-value]


def run(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a kernel whose arguments always have the same types."""
    return (_compiled.get((function, None)) or bound(function, None, *arguments))(*arguments)
