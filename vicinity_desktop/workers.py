"""Work shared among the processor's cores."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """The results in order, for calls that spend their time without the interpreter lock.

    What has not begun is dropped if a call fails or the caller stops asking.
    """
    if len(items) < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(usable_cores())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def give_back_memory() -> None:
    """glibc keeps what each worker thread has freed for that thread, even after it has ended."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
