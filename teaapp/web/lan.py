"""Serving phones on a local network: its addresses, a QR code, and the certificate's page."""

import io
import socket
from ipaddress import IPv4Address

import psutil
import segno
from rich.console import Console
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from teaapp.i18n.translation import LANGUAGES
from teaapp.web.context import PageRenderer, get_request_language
from teaapp.web.middleware import RouteHandler
from teaapp.web.tls import PRIVATE_NETWORKS, Certificates


def list_lan_addresses() -> list[IPv4Address]:
    """Return this machine's IPv4 addresses, those of home routers and hotspots first."""
    active_interfaces = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    addresses = [
        IPv4Address(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in active_interfaces and entry.family == socket.AF_INET
    ]
    reachable = [
        address for address in addresses if not (address.is_loopback or address.is_link_local)
    ]
    return sorted(
        reachable, key=lambda address: [address not in network for network in PRIVATE_NETWORKS]
    )


def build_trust_routes(certificates: Certificates) -> dict[str, RouteHandler]:
    """Return the public routes that explain and download the certificate authority."""

    async def get_instructions(request: Request) -> Response:
        renderer = PageRenderer(get_request_language(request), "")
        html = renderer.render(
            "auth/trust", fingerprint=certificates.fingerprint, languages=LANGUAGES
        )
        return HTMLResponse(html)

    async def download_authority(_: Request) -> Response:
        return Response(certificates.authority_der, media_type="application/x-x509-ca-cert")

    return {"/trust": get_instructions, "/teaapp.crt": download_authority}


def print_lan_links(addresses: list[IPv4Address], port: int, certificates: Certificates) -> None:
    """Print a QR code of the first address, each link, and the authority's fingerprint."""
    console = Console(highlight=False, markup=False, soft_wrap=True)
    links = [f"https://{address}:{port}/" for address in addresses]
    if not links:
        console.print("This machine is on no network. Join a Wi-Fi or a hotspot, and start again.")
    elif console.encoding.startswith("utf"):
        segno.make_qr(links[0]).terminal(code := io.StringIO(), compact=True, border=2)
        console.print(code.getvalue(), style="bright_white on black")
    for link in links:
        console.print(f"On a phone in the same network, open {link}")
    console.print(
        "Its browser warns of the certificate. Go on, and /trust explains how to end that.\n"
        f"The certificate's SHA-256 fingerprint is {certificates.fingerprint}"
    )
