"""Whether a model fits in this machine's memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

_BYTES_FOR_TORCH = 1 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes() -> int:
    """Where the system does not say what is free, half of all memory counts. If it tells neither, 4 GB do."""
    free = 4 << 30
    with suppress(AttributeError, ValueError, OSError):
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text("ascii")):
            free = int(found[1]) << 10
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text("ascii")))
    return free


def fits_in_memory(weights_bytes: int) -> bool:
    """Loading may hold the weights twice: as they are in the file, and in the dtype that the config names."""
    return 2 * weights_bytes + _BYTES_FOR_TORCH <= free_bytes()
