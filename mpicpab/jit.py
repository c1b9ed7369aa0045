"""numba compilation, with a cache that many ranks, nodes and kinds of CPU can share.

numba's own cache has no lock, can swap entries when two writers race, and misses edits to a callee in
another file. Here each compiled variant has a folder of its own, named after all that it depends on.
"""

import fcntl
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

_CONFIG: Any = numba.config
_njit: Any = numba.njit
_SETTINGS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": True,
    "nogil": True,
    "no_cfunc_wrapper": True,
}
_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


def inline(function: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Compile a piece of a kernel. LLVM inlines it, and it is cached as part of its callers."""
    if function is None:
        return partial(inline, **settings)
    return _njit(function, **(_SETTINGS | {"forceinline": True, "no_cpython_wrapper": True} | settings))


def kernel(function: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Compile a function that Python calls. The default `fastmath` assumes that every number is finite."""
    if function is None:
        return partial(kernel, **settings)
    dispatcher = _njit(function, **(_SETTINGS | settings))
    if _CONFIG.DISABLE_JIT:
        return dispatcher
    # Read now: a file edited later would not be the code that this process compiles.
    compile_or_load, sources = dispatcher.compile, _sources(function.__module__)
    file = function.__code__.co_filename
    stamp = file, os.stat(file).st_mtime  # numba discards an entry when this changes

    def compile_once(signature: Any) -> Any:
        platform = dispatcher.targetctx.codegen().magic_tuple(), numba.__version__, sys.version_info[:2]
        name = function.__qualname__, signature, platform, sources, stamp
        key = hashlib.sha256(repr(name).encode()).hexdigest()[:24]
        with global_compiler_lock, _one_at_a_time(key, _enable_cache(dispatcher, key)):
            try:
                return compile_or_load(signature)
            except OSError:  # a full disk or quota: only the saving failed
                if signature not in dispatcher.overloads:
                    raise
                return compile_or_load(signature)

    dispatcher.compile = compile_once
    return dispatcher


@cache
def _source(module: str) -> tuple[str, list[str]]:
    """A digest of a module's source, and the modules of its own package that it imports from."""
    text = Path(sys.modules[module].__file__ or "").read_text(encoding="utf-8")
    package, imported = module.partition(".")[0], []
    for origin, names in _IMPORT.findall(text):
        if origin.partition(".")[0] == package:
            imported += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    return hashlib.sha256(text.encode()).hexdigest(), [name for name in imported if name in sys.modules]


def _sources(module: str) -> list[str]:
    modules = [module]
    for name in modules:
        modules.extend(other for other in dict.fromkeys(_source(name)[1]) if other not in modules)
    return [_source(name)[0] for name in modules]


@cache
def _scratch() -> Path | None:
    """This user's private folder on this node. The cache holds code, so another user's will not do."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"mpicpab-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid == os.getuid():
            return folder
    return None


def _enable_cache(dispatcher: Any, key: str) -> Path | None:
    """Cache in the first folder that can be written, and return it; or do not cache."""
    setting = _CONFIG.CACHE_DIR
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    for root in filter(None, (Path(setting or home, "mpicpab"), _scratch())):
        try:
            (root / key).mkdir(parents=True, exist_ok=True)
            if os.access(root / key, os.W_OK):
                _CONFIG.CACHE_DIR = str(root / key)
                dispatcher.enable_caching()
                return root / key
        except (OSError, RuntimeError):
            continue
        finally:
            _CONFIG.CACHE_DIR = setting
    return None


@contextmanager
def _one_at_a_time(key: str, folder: Path | None) -> Iterator[None]:
    """The node's first process compiles; the others wait for it here, then all load what it cached."""
    with ExitStack() as lock:
        if folder and (scratch := _scratch()) and not any(folder.glob("*/*.nbc")):
            with suppress(OSError):  # without locks every process compiles, which is only slower
                fcntl.flock(lock.enter_context(open(scratch / f"{key}.lock", "w")), fcntl.LOCK_EX)
            if any(folder.glob("*/*.nbc")):
                lock.close()
        yield
