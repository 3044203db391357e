"""A TCP link to a test's own server, which the test can cut or freeze."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, server):
        self._target = "127.0.0.1", int(server.url.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_down = False
        self.links = 0
        self._ends, self._frozen = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._frozen.clear()
        self._ends.append(self._listener)
        self.cut()

    def socket_url(self, path):
        return f"ws{self.url[4:]}{path}"

    def freeze(self):
        """The present links lose whatever is sent, and neither end is told."""
        self._frozen.update(self._ends)

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.is_down:
                    near.close()
                    continue
                try:
                    far = socket.create_connection(self._target)
                except ConnectionRefusedError:
                    near.close()
                    continue
                self._ends += near, far
                self.links += 1
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self._frozen:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            if source not in self._frozen:
                sink.shutdown(socket.SHUT_RDWR)
