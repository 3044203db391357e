"""`antiphon serve` on a free loopback port."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families


def wait_for(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, *flags, api_key=None, verify=True, measured=False, may_complain=False):
        """Unless it is `measured`, whom it admits does not depend on how fast the tests' machine is."""
        flags = flags if measured else (*flags, "--allow-slow")
        self._verify, self._may_complain = verify, may_complain
        self._flags, self.api_key = (*flags, *(["--api-key", api_key] if api_key else [])), api_key or "none"

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        command = [sys.executable, "-m", "antiphon", "serve", "--port", "0", "--limit", "drain_s=0"]
        command += map(str, self._flags)
        self.process = subprocess.Popen(command, stderr=self._log)
        try:
            self.url = wait_for(lambda: self._alive() and re.search(r"listening on (\S+)", self.log), 280)[1]
            self.http = httpx.Client(base_url=self.url, timeout=120, verify=self._verify)
            self.first_health = self.http.get("/health").status_code
            wait_for(lambda: self._alive() and self.http.get("/health").status_code == 200, 200)
        except BaseException:
            print(self.log, file=sys.stderr)
            self.process.kill()
            raise
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.api_key, max_retries=0)
        return self

    def __exit__(self, *_):
        processes, _ = self.processes(), self.process.terminate()
        self.http.close()
        assert self.process.wait(20) == 0, self.log
        assert not psutil.wait_procs(processes, timeout=5)[1], "a process outlived the server"
        assert self._may_complain or "Traceback" not in self.log, self.log
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def processes(self):
        if self.process.poll() is not None:
            return []
        front = psutil.Process(self.process.pid)
        return [front, *front.children(recursive=True)]

    def resident_bytes(self):
        return sum(process.memory_info().rss for process in self.processes())

    def allocated_bytes(self):
        """Without the pages of files, which the system takes back when it likes, and so could hide a leak."""
        return sum(info.rss - info.shared for info in (process.memory_info() for process in self.processes()))

    def port(self, protocol=None):
        """HTTP's by default."""
        return int(
            re.search(rf"listening for {protocol} on \S+ port (\d+)", self.log)[1]
            if protocol
            else self.url.rpartition(":")[2]
        )

    def socket_url(self, path):
        return f"ws{self.url[4:]}{path}"

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        page = self.http.get("/metrics", headers={"authorization": f"Bearer {self.api_key}"}).text
        samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"antiphon_{name}" and labels.items() <= s.labels.items())

    def streams(self):
        return self.http.get("/health").json()["streams"]

    def wait_until_idle(self):
        wait_for(lambda: not any(self.streams().values()))

    def _alive(self):
        assert self.process.poll() is None, self.log
        return True
