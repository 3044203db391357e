"""A stock Firefox over WebDriver BiDi, since Playwright needs a build of its own. It reaches nothing but loopback."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from websockets.sync.client import connect

from support.browser import RATE, program
from support.server import wait_for
from support.sound import wav

_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "media.navigator.permission.disabled": True,
    "app.update.disabledForTesting": True,
    "extensions.update.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "media.peerconnection.ice.obfuscate_host_addresses": False,  # which would announce a name to the local network
    "media.peerconnection.ice.loopback": True,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}
_TIMEOUT_S = 60


def _start(stack, *command, environment):
    stack.callback(stack.enter_context(subprocess.Popen(command, env=environment)).terminate)


def _sound_card(stack, folder):
    """Without one Firefox plays nothing, and its fake microphone has only a tone. Returns its environment."""
    address = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "pulse"  # a socket's path has to be short
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "PULSE_SERVER": f"unix:{address}"}
    modules = (
        "null-sink sink_name=speakers",
        "null-sink sink_name=room",
        "remap-source master=room.monitor source_name=microphone",
        f"native-protocol-unix socket={address} auth-anonymous=1",
    )
    flags = "-n", "--exit-idle-time=-1", "--use-pid-file=no", "--realtime=no", "--high-priority=no"
    _start(stack, program("pulseaudio"), *flags, *(f"--load=module-{own}" for own in modules), environment=environment)
    wait_for(address.exists)
    return environment | {"PULSE_SINK": "speakers", "PULSE_SOURCE": "microphone"}


@contextlib.contextmanager
def firefox_page(folder, server, tab):
    """A script error fails."""
    (profile := folder / "profile").mkdir()
    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(socket.socket())  # it never listens, so all but loopback is refused
        proxy.bind(("127.0.0.1", 0))
        own = {f"network.proxy.{kind}_port": proxy.getsockname()[1] for kind in ("http", "ssl")}
        preferences = _PREFERENCES | own | {"browser.download.dir": str(folder)}
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (profile / "user.js").write_text("".join(lines))
        command = [program("firefox-esr", "firefox"), "--headless", "--no-remote", "--profile", profile]
        # The variable lets the preference switch the fetching of remote settings off.
        environment = _sound_card(stack, folder) | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
        _start(stack, *command, "--remote-debugging-port=0", environment=environment)
        address = profile / "WebDriverBiDiServer.json"
        port = json.loads(wait_for(lambda: address.exists() and address.read_text(), _TIMEOUT_S))["ws_port"]
        link = connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, open_timeout=_TIMEOUT_S)
        page = Page(stack.enter_context(link), folder, environment)
        key = f"() => location.host && (sessionStorage['antiphon-key'] = '{server.api_key}')"
        page.send("script.addPreloadScript", functionDeclaration=key)
        page.tell("browsingContext.navigate", url=f"{server.url}/#/{tab}", wait="complete")
        page.expect("#health", "Ready")
        yield page
        assert not page.faults


class Page:
    def __init__(self, link, folder, environment):
        self._environment = environment
        self._link, self._folder, self._ids, self.faults = link, folder, itertools.count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self._context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self._link.send(json.dumps({"id": (own := next(self._ids)), "method": method, "params": params}))
        while (message := json.loads(self._link.recv(_TIMEOUT_S))).get("id") != own:
            if message["params"]["type"] == "javascript" and message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def tell(self, method, **params):
        return self.send(method, context=self._context, **params)

    def evaluate(self, expression):
        target, wrapped = {"context": self._context}, f"JSON.stringify(({expression}) ?? null)"
        outcome = self.send("script.evaluate", expression=wrapped, target=target, awaitPromise=False)
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"]["value"])

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((found) => found.textContent)")

    def expect(self, selector, *texts):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: self.texts(selector) == list(texts), _TIMEOUT_S)
        assert self.texts(selector) == list(texts), (self.texts(selector), self.texts(".notice, .state"), self.faults)

    def click(self, selector):
        wait_for(lambda: self.evaluate(f"document.querySelector({selector!r})?.checkVisibility()"), _TIMEOUT_S)
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": self._node(selector)}}
        self._act("pointer", [move, *({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))])

    def type(self, text):
        self._act("key", [{"type": kind, "value": char} for char in text for kind in ("keyDown", "keyUp")])

    def say(self, samples):
        """Into the microphone."""
        subprocess.run(["paplay", "--device=room"], input=wav(samples, RATE), env=self._environment, check=True)

    def choose_files(self, selector, *paths):
        self.tell("input.setFiles", element=self._node(selector), files=list(map(str, paths)))

    def download(self, selector, name):
        self.click(selector)
        path = self._folder / name
        wait_for(lambda: path.exists() and path.stat().st_size, _TIMEOUT_S)
        return path

    def reload(self):
        self.tell("browsingContext.reload", wait="complete")

    def _node(self, selector):
        found = self.tell("browsingContext.locateNodes", locator={"type": "css", "value": selector})
        return {"sharedId": found["nodes"][0]["sharedId"]}

    def _act(self, kind, actions):
        self.tell("input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}])
