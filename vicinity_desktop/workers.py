"""Work shared among the processor's cores."""

import atexit
import ctypes
import gc
import itertools
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

_AHEAD_A_CORE = 4
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


def usable_cores() -> int:
    return os.process_cpu_count() or 1


def in_parallel[T](function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """The results in order, for calls that spend their time without the interpreter lock.

    Only a few items are taken ahead. What has not begun is dropped if a call fails or the caller stops asking.
    """
    remaining, cores = iter(items), usable_cores()
    first = list(itertools.islice(remaining, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    pool = ThreadPoolExecutor(cores)
    try:
        yield from pool.map(function, itertools.chain(first, remaining), buffersize=_AHEAD_A_CORE * cores)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Torch makes very many objects as it is imported. Searching them for garbage then and later only costs time."""
    first = "torch" not in sys.modules
    if first:
        gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
            gc.enable()
            if sys.modules.get("triton"):  # at exit it would print a list of its objects that are still frozen
                atexit.register(gc.unfreeze)


def hide_triton() -> None:
    """For Vicinity's own processes. Torch works without it, and with it may need a C compiler for GPU kernels."""
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    logging.getLogger("torch.utils.flop_counter").disabled = True  # it would warn of the absence


def reuse_memory() -> None:
    """By default glibc returns large arrays to the system at once, and each block of patches pays for new pages."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_TOP_PAD, 64 << 20)
        set_option(_M_MMAP_THRESHOLD, 32 << 20)


def give_back_memory() -> None:
    """glibc keeps what each worker thread has freed for that thread, even after it has ended."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
