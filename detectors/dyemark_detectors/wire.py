"""The one way to a suspect: no redirect, no endless body, and no address that is not allowed."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import httpx

MAX_REPLY_BYTES = 1 << 20

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

SECRET_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")

_PLAIN_HEADERS = ("host", "accept", "content-type", "content-length", "user-agent", "anthropic-version")
_ANY_PRICE = {"x-litellm-response-cost": "1"}
"""We price calls ourselves. Given none, or 0, LiteLLM searches its list of prices at every call."""
_TRANSLATED = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class Fence:
    """For a suspect that an API caller added: where its calls may go."""

    host: str | None
    """The only host that may get its API key, if it has one."""
    private_networks: Sequence[Network]

    def allows(self, text: str) -> bool:
        address = ipaddress.ip_address(text)
        if isinstance(address, ipaddress.IPv6Address):
            inner = ipaddress.IPv4Address(address.packed[-4:]) if address in _TRANSLATED else None
            address = address.ipv4_mapped or address.sixtofour or inner or address
        public = address.is_global and not address.is_multicast
        return public or any(address in network for network in self.private_networks)


class Turn:
    """Calls pass through LiteLLM one at a time, and leave it to others while they are on the network.

    If they shared the loop, calls that once came together would all end late, and come together for ever.
    """

    _lock = asyncio.Lock()
    _held = False

    async def take(self) -> None:
        self._held = await self._lock.acquire()

    def give_up(self) -> None:
        if self._held:
            self._held = False
            self._lock.release()


@dataclass
class Call:
    """What passed on the wire, whatever LiteLLM then makes of it."""

    fence: Fence | None = None
    api_key: str | None = None
    """If it is known, no other is sent."""
    reached: bool = False
    """Whether the suspect may have got the request."""
    sent: httpx.Headers = field(default_factory=httpx.Headers)
    status: int | None = None
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    body: bytearray = field(default_factory=bytearray)
    fault: str | None = None
    """Why we broke it off."""
    turn: Turn = field(default_factory=Turn)

    def refuse(self, fault: str) -> httpx.RequestError:
        self.fault = fault
        return httpx.RequestError(fault)


current: ContextVar[Call] = ContextVar("call")


class Wire(httpx.AsyncBaseTransport):
    def __init__(self) -> None:
        # A client and not a bare transport, so that the environment's proxy and certificates apply.
        limits = httpx.Limits(max_connections=None)
        self._shared = httpx.AsyncClient(limits=limits)
        # A connection to an address is verified for one host's name, so it can't be used again.
        self._fenced = httpx.AsyncClient(
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0)
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        call = current.get()
        call.turn.give_up()
        call.sent = request.headers
        # Libraries add headers from the environment, which are not meant for a suspect.
        headers = {
            name: value
            for name, value in request.headers.items()
            if name in _PLAIN_HEADERS
            or (name in SECRET_HEADERS and call.api_key in (None, value.removeprefix("Bearer ")))
        }
        outgoing = httpx.Request(
            request.method,
            await _pinned(request.url, call, call.fence) if call.fence else request.url,
            headers=headers | {"accept-encoding": "identity"},
            content=await request.aread(),
            extensions={
                **request.extensions,
                **({"sni_hostname": request.url.raw_host.decode()} if call.fence else {}),
            },
        )
        client = self._fenced if call.fence else self._shared
        try:
            call.reached = True
            response = await client.send(outgoing, stream=True, follow_redirects=False)
        except httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError:
            call.reached = False
            raise
        try:
            call.status, call.headers = response.status_code, response.headers
            if 300 <= response.status_code < 400:
                raise call.refuse("it redirects, and we follow no redirect; give its final URL")
            if response.headers.get("content-encoding", "identity") not in ("identity", "gzip"):
                raise call.refuse("its reply is compressed, which we did not ask for; check the URL")
            async for chunk in response.aiter_bytes():
                call.body += chunk[: MAX_REPLY_BYTES + 1 - len(call.body)]
                if len(call.body) > MAX_REPLY_BYTES:
                    raise call.refuse(f"its reply passed the limit of {MAX_REPLY_BYTES >> 20} MB")
        finally:
            await response.aclose()
        await call.turn.take()
        kind = {"content-type": response.headers.get("content-type", "application/json")}
        return httpx.Response(response.status_code, headers=kind | _ANY_PRICE, content=bytes(call.body))


async def _pinned(url: httpx.URL, call: Call, fence: Fence) -> httpx.URL:
    """To the address that was checked, so that a name can't resolve to another in between."""
    host = url.raw_host.decode()
    if fence.host not in (None, host):
        raise call.refuse(f"its API key may go only to {fence.host}; see control.api_keys")
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise httpx.ConnectError(str(error)) from None
    addresses = sorted({str(one[4][0]) for one in found}, key=lambda address: ":" in address)
    if not all(map(fence.allows, addresses)):
        raise call.refuse("its address is private; allow it in control.private_networks")
    if fence.host and url.scheme != "https" and ipaddress.ip_address(addresses[0]).is_global:
        raise call.refuse("its API key may cross the internet only under TLS; give an https URL")
    return url.copy_with(host=addresses[0])
