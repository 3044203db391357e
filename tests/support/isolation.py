"""Runs a command where there is only loopback, since Ray probes the clouds' metadata addresses when it starts.

Its processes have a namespace of their own too, so none outlives it.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
_SET_FLAGS, _UP = 0x8914, 1


def isolated(*command):
    return [*_UNSHARE, sys.executable, __file__, *map(str, command)]


def obstacle():
    """Why this machine cannot do that, if it cannot."""
    try:
        result = subprocess.run(isolated("true"), capture_output=True, text=True)
    except OSError as error:
        return f"unshare cannot run: {error.strerror}"
    return f"no network namespace can be made: {result.stderr.strip()}" if result.returncode else None


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and os.environ.get("RAY_USAGE_STATS_ENABLED") == "0"


if __name__ == "__main__":
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not is_isolated():
        sys.exit("the namespace has other interfaces than loopback")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    child = subprocess.Popen(sys.argv[1:])
    while (ended := os.wait())[0] != child.pid:  # as the first process, it reaps every orphan
        pass
    os._exit(os.waitstatus_to_exitcode(ended[1]) & 255)
