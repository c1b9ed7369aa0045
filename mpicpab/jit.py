"""numba compilation, with a cache that many ranks, nodes and kinds of CPU can share.

numba's own cache has no lock, can swap entries when two writers race, and misses edits to a callee in
another file. Here each compiled variant has a folder of its own, named after all that it depends on.
"""

import fcntl
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

_SETTINGS = {"error_model": "numpy", "fastmath": True, "nogil": True, "no_cfunc_wrapper": True}
_IMPORT = re.compile(rb"^from (mpicpab[\w.]*) import", re.MULTILINE)
_PACKAGE = Path(__file__).parent


def inline(function: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Compile a piece of a kernel. LLVM inlines it, and it is cached as part of its callers."""
    if function is None:
        return partial(inline, **settings)
    return numba.njit(function, **(_SETTINGS | {"forceinline": True, "no_cpython_wrapper": True} | settings))


def kernel(function: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Compile a function that Python calls. The default `fastmath` assumes that every number is finite."""
    if function is None:
        return partial(kernel, **settings)
    dispatcher = numba.njit(function, **(_SETTINGS | settings))
    if numba.config.DISABLE_JIT:
        return dispatcher
    compile_or_load = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        cpu = dispatcher.targetctx.codegen().magic_tuple()
        name = (function.__qualname__, signature, cpu, numba.__version__, _sources(function.__module__))
        key = hashlib.sha256(repr(name).encode()).hexdigest()[:24]
        with global_compiler_lock, _one_at_a_time(key):
            _enable_cache(dispatcher, key)
            return compile_or_load(signature)

    dispatcher.compile = compile_once
    return dispatcher


@cache
def _sources(module: str) -> str:
    """A digest of a module's source and that of the package's modules that it imports."""
    path = _PACKAGE.parent / f"{module.replace('.', '/')}.py"
    source = path.read_bytes() if path.is_file() else b""
    imported = "".join(_sources(name.decode()) for name in _IMPORT.findall(source))
    return hashlib.sha256(source + imported.encode()).hexdigest()


@cache
def _scratch() -> Path | None:
    """This user's private folder on this node. The cache holds code, so another user's will not do."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"mpicpab-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid == os.getuid():
            return folder
    return None


def _enable_cache(dispatcher: Any, key: str) -> None:
    """Cache in the first folder that can be written, or not at all."""
    setting = numba.config.CACHE_DIR
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    for root in filter(None, (Path(setting or home, "mpicpab"), _scratch())):
        with suppress(OSError, RuntimeError):
            (root / key).mkdir(parents=True, exist_ok=True)
            if os.access(root / key, os.W_OK):
                numba.config.CACHE_DIR = str(root / key)
                dispatcher.enable_caching()
                break
    numba.config.CACHE_DIR = setting


@contextmanager
def _one_at_a_time(key: str) -> Iterator[None]:
    """The node's first process compiles; the others wait here, then load what it cached."""
    folder = _scratch()
    with open(folder / f"{key}.lock" if folder else os.devnull, "w") as lock:
        with suppress(OSError):  # without locks every process compiles, which is only slower
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
