"""The peers that may connect to a listening port."""

import ipaddress
from collections.abc import Sequence

from stream_lv.errors import InputError
from stream_lv.runtime.network import is_loopback

IpNetwork = ipaddress.IPv4Network | ipaddress.IPv6Network


class PeerAllowlist:
    """Entries of the form `AE@ADDRESS`, `ADDRESS` or `AE`, where ADDRESS is an IP address or a network."""

    def __init__(
        self, entries: Sequence[str], bound_host: str, *, use_titles: bool = True, option: str = "--allow "
    ) -> None:
        """Without `use_titles`, only the entries' addresses apply."""
        rules = [_parse_rule(part.strip()) for entry in entries for part in entry.split(",")]
        self._rules = [(title, network) for title, network in rules if use_titles or network]
        if not self._rules and not is_loopback(bound_host):
            raise InputError(
                f"listening on {bound_host} lets other machines connect. "
                f"Name those that may, as in {option}192.168.1.20"
            )

    def is_allowed(self, host: str, title: str | None = None) -> bool:
        """Whether this peer may connect. With no `title`, whether any peer at `host` may."""
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return not self._rules or any(
            (network is None or address in network) and (title is None or allowed_title in (None, title))
            for allowed_title, network in self._rules
        )


def _parse_rule(entry: str) -> tuple[str | None, IpNetwork | None]:
    title, separator, address = entry.rpartition("@")
    try:
        return title.strip() or None, ipaddress.ip_network(address.strip("[]"), strict=False)
    except ValueError:
        if separator or not 0 < len(entry) <= 16 or "/" in entry or entry.count(".") > 1:
            raise InputError(
                f"--allow {entry!r}: write an IP address or network, an AE title, or both, "
                "as in EPIQ1@192.168.1.20"
            ) from None
        return entry, None
