"""A script that clears up after a command which was killed outright: `python temp_cleanup.py FOLDER`.

It reads process ids until its input ends, which happens only when the command has died. It then kills those processes,
with all that they have started, and deletes the folder. A thread in the child could not do this, since the child may be
spinning in C code.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress


def kill_group(pid: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def main() -> None:
    for pid in sys.stdin.read().split():
        kill_group(int(pid))
    for _ in range(20):  # A process that is dying may still write.
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        if not os.path.exists(sys.argv[1]):
            return
        time.sleep(0.05)


if __name__ == "__main__":
    main()
