"""What Twilio, Telnyx and Plivo each call the same things."""

from collections.abc import Callable
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

from antiphon.server.protocol import Json

Numbers = dict[str, str]  # "from" and "to", as far as they are known


@dataclass(frozen=True)
class Provider:
    name: str
    connect: Callable[[Element, str, Numbers], None]  # adds to the markup what sends the call to a socket
    busy_verb: str
    stream_key: str | None  # under which our messages name their stream
    media: Callable[[str], Json] = lambda payload: {"event": "media", "media": {"payload": payload}}
    mark: Callable[[str], Json] = lambda name: {"event": "mark", "mark": {"name": name}}
    clear: str = "clear"
    reorders: bool = False  # its audio may come out of order


def _twilio(response: Element, url: str, numbers: Numbers, **attributes: str) -> None:
    stream = SubElement(SubElement(response, "Connect"), "Stream", {"url": url, **attributes})
    for name, value in numbers.items():
        SubElement(stream, "Parameter", name=name, value=value)


def _telnyx(response: Element, url: str, numbers: Numbers) -> None:
    _twilio(response, url, numbers, bidirectionalMode="rtp", codec="PCMU", bidirectionalCodec="PCMU")


def _plivo(response: Element, url: str, numbers: Numbers) -> None:
    settings = {"bidirectional": "true", "keepCallAlive": "true", "contentType": "audio/x-mulaw;rate=8000"}
    SubElement(response, "Stream", settings).text = url


TWILIO = Provider("twilio", _twilio, "Reject", "streamSid")
TELNYX = Provider("telnyx", _telnyx, "Reject", None, reorders=True)
PLIVO = Provider(
    "plivo",
    _plivo,
    "Hangup",
    "streamId",
    media=lambda payload: {
        "event": "playAudio",
        "media": {"contentType": "audio/x-mulaw", "sampleRate": 8000, "payload": payload},
    },
    mark=lambda name: {"event": "checkpoint", "name": name},
    clear="clearAudio",
)
