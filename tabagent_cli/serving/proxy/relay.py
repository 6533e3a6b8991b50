"""The two connections of a request: the client's, and the one to the upstream."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from urllib.request import getproxies, proxy_bypass

import aiohttp
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from yarl import URL

from tabagent_cli.serving.listening import is_loopback
from tabagent_cli.serving.proxy import OWN_HEADERS

CONNECT_SECONDS = 30
MAX_HEADER_BYTES = 2**16
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding"
    b" upgrade".split()
)
_NOT_FORWARDED = frozenset([b"host", b"expect", *map(str.encode, OWN_HEADERS)])

Headers = list[tuple[bytes, bytes]]


class Client:
    """The caller's side of one request. When the caller leaves, the task that serves it is cancelled."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self._receive, self._send, self._task = scope, receive, send, asyncio.current_task()
        self._watcher: asyncio.Task | None = None
        self.has_left = self.has_headers = False

    async def body(self, limit: int) -> bytes | AsyncIterator[bytes]:
        """Receive the body: whole if it is within the limit, otherwise as a stream."""
        chunks, size, rest = [], 0, self._chunks()
        async for chunk in rest:
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                return _chained(chunks, rest)
        return b"".join(chunks)

    async def respond(self, response: Response) -> None:
        await response(self.scope, self._receive, self._send)

    async def start(self, reply: aiohttp.ClientResponse, added: Headers, is_edited: bool = False) -> None:
        """Send the status and the headers of the upstream's reply."""
        untrue = (
            (b"content-length", b"content-encoding")
            if is_edited
            else (b"content-length",) * (reply.status in (204, 304))
        )
        headers = _end_to_end((name.lower(), value) for name, value in reply.raw_headers if name.lower() not in untrue)
        await self._send({"type": "http.response.start", "status": reply.status, "headers": headers + added})
        self.has_headers = True

    async def relay(self, reply: aiohttp.ClientResponse, added: Headers) -> None:
        """Send the upstream's reply on as it arrives."""
        await self.start(reply, added)
        async for chunk, is_last in chunks_of(reply):
            await self.write(chunk, is_last)

    async def write(self, chunk: bytes, is_last: bool) -> None:
        if chunk or is_last:
            await self._send({"type": "http.response.body", "body": chunk, "more_body": not is_last})

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def _chunks(self) -> AsyncIterator[bytes]:
        while (message := await self._receive())["type"] == "http.request":
            yield message["body"]
            if not message.get("more_body"):
                self._watcher = asyncio.create_task(self._wait_for_leaving())
                return
        raise ClientDisconnect

    async def _wait_for_leaving(self) -> None:
        await self._receive()
        self.has_left = True
        if self._task:
            self._task.cancel()


class Upstream:
    """Make it inside the event loop. It has no read timeout: the client has one, and the request ends with it."""

    def __init__(self, address: str) -> None:
        self._base = URL(address.strip())
        self._prefix = self._base.raw_path.rstrip("/")
        host = self._base.host or ""
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            # Not `trust_env`, which would also add the passwords of ~/.netrc.
            proxy=None if is_loopback(host) or proxy_bypass(host) else getproxies().get(self._base.scheme),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_field_size=MAX_HEADER_BYTES,
        )

    async def ask(
        self, scope: Scope, body: bytes | AsyncIterator[bytes], changed: Mapping[str, str | None]
    ) -> aiohttp.ClientResponse:
        """Send the client's request with this body, and with the `changed` headers. None leaves a header out."""
        path = scope["raw_path"].decode("latin-1")
        prefix = self._prefix.removesuffix("/v1") if path.startswith("/v1/") else self._prefix
        url = URL.build(
            scheme=self._base.scheme,
            authority=self._base.raw_authority,
            path=prefix + path,
            query_string=scope["query_string"].decode("latin-1"),
            encoded=True,
        )
        headers = [(name, value) for name, value in changed.items() if value is not None]
        dropped = _NOT_FORWARDED.union(map(str.encode, changed), [b"content-length"] * isinstance(body, bytes))
        for name, value in _end_to_end(scope["headers"]):
            if name not in dropped:
                headers.append((name.decode("latin-1"), value.decode(errors="replace")))
        return await self._session.request(
            scope["method"], url, headers=headers, data=body or None, allow_redirects=False
        )

    async def close(self) -> None:
        await self._session.close()


async def chunks_of(reply: aiohttp.ClientResponse) -> AsyncIterator[tuple[bytes, bool]]:
    """Give a reply's bytes as they arrive, each time with whether they are the last."""
    is_last = False
    while not is_last:
        chunk = await reply.content.readany()
        yield chunk, (is_last := reply.content.at_eof())


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    headers = list(headers)
    named = {word.strip() for name, value in headers if name == b"connection" for word in value.lower().split(b",")}
    return [header for header in headers if header[0] not in _HOP_BY_HOP and header[0] not in named]


async def _chained(first: list[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while first:
        yield first.pop(0)
    async for chunk in rest:
        yield chunk
