"""What a request shows of the proxies that it passed through."""

from contextlib import suppress
from ipaddress import ip_address, ip_network

from starlette.requests import Request

from teaapp.web.tls import PRIVATE_NETWORKS

LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PROXY_HEADER_PREFIXES = ("forwarded", "x-forwarded-", "x-real-ip", "via", "cf-connecting-ip")
_INTERNAL_NETWORKS = (*PRIVATE_NETWORKS, ip_network("fc00::/7"), ip_network("::1/128"))


def is_visibly_proxied(request: Request) -> bool:
    """False proves nothing: nginx with only `proxy_pass` leaves none of these traces."""
    return (
        any(name.startswith(_PROXY_HEADER_PREFIXES) for name in request.headers)
        or request.scope["http_version"] == "1.0"
        or request.url.hostname not in LOOPBACK
    )


def get_client_network(request: Request) -> str:
    """Return the client's IPv4 address or IPv6 /64 behind proxies that append X-Forwarded-For.

    That is the last public hop: a client can forge only the entries before it. Without a public
    hop, the result is empty.
    """
    hops = ",".join(request.headers.getlist("x-forwarded-for")).split(",")
    for hop in reversed([*hops, request.client.host if request.client else ""]):
        with suppress(ValueError):
            address = ip_address(hop.strip())
            address = getattr(address, "ipv4_mapped", None) or address
            if not any(address in network for network in _INTERNAL_NETWORKS):
                return str(ip_network((address, 32 if address.version == 4 else 64), strict=False))
    return ""
