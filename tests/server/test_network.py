import contextlib

import pytest

from antiphon.core.errors import BusyError, InputError
from antiphon.server.network import Network
from antiphon.server.ports import Ports


def network(host="127.0.0.1", allowed=(), public=None, ports="42000-42002"):
    return Network(host, allowed, public, ports)


@pytest.mark.parametrize("name", ["sip", "audiosocket", "wyoming"])
def test_a_port_with_no_key_needs_a_list_beyond_loopback(name):
    with pytest.raises(InputError, match=f"--{name}-port.*--allow-address"):
        Ports(network("0.0.0.0"), {name: 0}, {"asr", "llm", "tts"})


def test_a_port_needs_its_models():
    with pytest.raises(InputError, match="--sip-port needs models for --asr and --llm and --tts, or for --duplex"):
        Ports(network(), {"sip": 0}, {"asr"})


def test_only_the_listed_addresses_are_allowed_or_else_this_machine():
    addresses = "127.0.0.1", "192.0.2.7", "192.0.3.7", "::1"
    assert [network().allows(own) for own in addresses] == [True, False, False, True]
    assert [network(allowed=["192.0.2.1/24"]).allows(own) for own in addresses] == [False, True, False, False]


def test_callers_are_told_the_public_address():
    assert network("0.0.0.0", public="203.0.113.5").addresses()[0] == "203.0.113.5"
    assert network("0.0.0.0", public="203.0.113.5").address_for("127.0.0.1") == "203.0.113.5"
    assert network("0.0.0.0").address_for("127.0.0.1") == "127.0.0.1"
    assert network().addresses() == ["127.0.0.1"]


def test_media_takes_the_even_ports_of_its_range_first_and_is_refused_past_it():
    with contextlib.ExitStack() as held:
        addresses = [held.enter_context(network().media_socket()).getsockname() for _ in range(3)]
        assert {*addresses[:2]} == {("127.0.0.1", 42000), ("127.0.0.1", 42002)}
        with pytest.raises(BusyError, match="--rtp-ports"):
            network().media_socket()


@pytest.mark.parametrize(
    ("mistake", "flag"),
    [
        ({"allowed": ["pbx.example"]}, "--allow-address"),
        ({"public": "example.org"}, "--public-address"),
        ({"public": "::1"}, "--public-address"),
        *(({"ports": own}, "--rtp-ports") for own in ("5", "9-5", "0-5", "1-70000", "a-b")),
    ],
)
def test_a_mistake_names_its_flag(mistake, flag):
    with pytest.raises(InputError, match=flag):
        network(**mistake)
