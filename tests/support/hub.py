"""A stand-in for the model hub, on loopback."""

import contextlib
import os
import threading
from http.server import ThreadingHTTPServer


@contextlib.contextmanager
def serving(handler, cache):
    """The server, and an environment in which a process knows no other hub and has an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_HOME": str(cache), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "*"}
        try:
            yield hub, env
        finally:
            hub.shutdown()
