"""The ports beside HTTP's: who may reach them, and the addresses that callers are told to send their audio to."""

import ipaddress
import random
import socket
from collections.abc import Iterable

import psutil

from antiphon.core.errors import BusyError, InputError


class Network:
    def __init__(self, host: str, allowed: Iterable[str], public_address: str | None, rtp_ports: str) -> None:
        """`host` is the IP address that HTTP is bound to."""
        self.host, self.family = host, socket.AF_INET6 if ":" in host else socket.AF_INET
        self._is_everywhere = ipaddress.ip_address(host).is_unspecified
        try:
            self._allowed = [ipaddress.ip_network(own, strict=False) for own in allowed]
        except ValueError as error:
            raise InputError(f"--allow-address takes an IP address or a range like 192.0.2.0/24: {error}") from None
        try:
            self._public = public_address and str(ipaddress.ip_address(public_address))
        except ValueError:
            raise InputError(f"--public-address takes an IP address, not {public_address!r}") from None
        if self._public and (":" in self._public) != (":" in host):
            raise InputError("--public-address and --host must both be IPv4, or both IPv6")
        first, _, last = rtp_ports.partition("-")
        if not (first.isdecimal() and last.isdecimal() and 0 < int(first) <= int(last) <= 65_535):
            raise InputError(f"--rtp-ports takes a range such as 40000-40999, not {rtp_ports!r}")
        self._ports = range(int(first), int(last) + 1)

    def check_keyless(self, flag: str) -> None:
        if not self._allowed and not ipaddress.ip_address(self.host).is_loopback:
            raise InputError(
                f"other machines could reach {flag}, and its protocol has no key: "
                "name those that may with --allow-address"
            )

    def allows(self, address: str) -> bool:
        """Without a list, only this machine."""
        peer = ipaddress.ip_address(address)
        return any(peer in network for network in self._allowed) if self._allowed else peer.is_loopback

    def addresses(self) -> list[str]:
        """All at which a caller might reach a media port."""
        own = [self.host]
        if self._is_everywhere:
            interfaces = [address for addresses in psutil.net_if_addrs().values() for address in addresses]
            own = [one.address for one in interfaces if one.family == self.family and "%" not in one.address]
        return list(dict.fromkeys([*filter(None, [self._public]), *own]))

    def address_for(self, peer: str) -> str:
        """The one to name where a protocol takes only one."""
        if self._public or not self._is_everywhere:
            return self._public or self.host
        with socket.socket(self.family, socket.SOCK_DGRAM) as probe:
            probe.connect((peer, 9))  # which picks a route, and sends nothing
            return str(probe.getsockname()[0])

    def media_socket(self) -> socket.socket:
        """Even ports go first, since telephones send their reports to the next one up."""
        media = socket.socket(self.family, socket.SOCK_DGRAM)
        start = random.randrange(len(self._ports))  # so that the last call's late packets find nobody
        for parity in (0, 1):
            for port in (port for part in (self._ports[start:], self._ports[:start]) for port in part):
                try:
                    if port % 2 == parity:
                        media.bind((self.host, port))
                        return media
                except OSError:
                    continue
        media.close()
        raise BusyError("every port of --rtp-ports is in use; try again shortly")
