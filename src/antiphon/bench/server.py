"""A real server on loopback, for the benchmarks that call one."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from antiphon.core.errors import ModelError


@contextlib.contextmanager
def serving(*flags: str) -> Iterator[tuple[psutil.Process, dict[str, int]]]:
    """Its front end, and its ports by their protocols."""
    command = [sys.executable, "-m", "antiphon", "serve", "--host", "127.0.0.1", "--port", "0", "--log-level", "info"]
    with tempfile.NamedTemporaryFile() as file:
        process, log = subprocess.Popen([*command, *flags], stderr=file), Path(file.name)
        try:
            while not (found := re.search(r"listening on \S+:(\d+).*ready", log.read_text(), re.DOTALL)):
                if process.poll() is not None:
                    raise ModelError(f"the server did not start: {log.read_text()}")
                time.sleep(0.1)
            ports = [("HTTP", found[1]), *re.findall(r"listening for (\w+) on \S+ port (\d+)", log.read_text())]
            yield psutil.Process(process.pid), {name: int(port) for name, port in ports}
        finally:
            process.kill()
            process.wait()
