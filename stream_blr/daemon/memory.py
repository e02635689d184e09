"""Tells the garbage collector and glibc's allocator how this program uses memory. Nothing here changes any result."""

import ctypes
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LARGEST_REUSED_BYTES = 31 * 2**20  # glibc's own limit is 32 MiB
_RETURN_SECONDS = 0.5


def tune_for_batches() -> None:
    """Prepare for the memory that comes and goes with each batch."""
    # By default, collections would scan a batch's short-lived objects again and again.
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    # glibc hands large blocks back to the system, which must then fault each page in again for the next batch. Once
    # it has seen one block freed, it keeps those up to that size for reuse: see M_MMAP_THRESHOLD in mallopt(3).
    bytes(_LARGEST_REUSED_BYTES)


@contextmanager
def returning_what_is_freed() -> Iterator[None]:
    """Within the block, hand freed memory back to the system every so often, and once more at its end.

    A restore frees each record as it fills the arrays. But arrays cannot use the holes that records leave, so without
    this a partition would take twice its memory.
    """
    is_over = threading.Event()

    def keep_returning() -> None:
        while not is_over.wait(_RETURN_SECONDS):
            _return_freed_memory()

    thread = threading.Thread(target=keep_returning, name="return-memory", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        _return_freed_memory()


def _return_freed_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)
