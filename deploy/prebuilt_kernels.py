"""Lets numba read the kernels that were compiled into the image.

By itself numba ignores a cache that it cannot write to, and would compile at every start.
The image names this module in NUMBA_CACHE_LOCATOR_CLASSES.
"""

from numba.core.caching import FunctionCache, InTreeCacheLocator


class ReadOnlyLocator(InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Skips the test for write access."""


def _save_nothing(*_: object) -> None:
    """A kernel that is not in the cache, as under another NUMBA_CPU_NAME, is then compiled rather than fatal."""


FunctionCache.save_overload = _save_nothing
