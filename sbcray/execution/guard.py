"""A program that ends one worker, and whatever that started, when its standard input closes.

The driver holds the other end, so even ``kill -9`` closes it. A thread in the worker would not do,
since native code may hold the interpreter's lock. It imports nothing of sbcray, to stay small.
"""

import os
import sys


def main() -> None:
    pid = sys.stdin.read()

    import shutil
    import signal
    import subprocess

    if sys.platform == "win32":
        subprocess.run(["taskkill", "/f", "/t", "/pid", pid])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if sys.platform != "win32":
        # The worker joined this process's group, whose id cannot be reused while it lives.
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
