"""Tunes the garbage collector and the allocator of a service process."""

import ctypes
import gc

_M_ARENA_MAX = -8


def tune_gc() -> None:
    """Freeze the existing objects, and raise the garbage collection threshold.

    By default, Python runs a collection every few requests, and a full collection also scans the
    objects of every imported module.
    """
    gc.freeze()
    gc.set_threshold(20_000)


def limit_malloc_arenas() -> None:
    """Limit glibc to one malloc arena.

    By default, glibc gives each thread an arena, and each arena stays at its peak size.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_ARENA_MAX, 1)
