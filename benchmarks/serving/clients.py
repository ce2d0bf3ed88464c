"""A load of HTTP clients, written on bare streams so that it leaves the cores to the server."""

import asyncio
import json
import re


async def load(port, bodies, clients, during=None):
    """Each body's number and its reply, and how many requests were lost. It ends early if connections are refused."""
    waiting, replies = iter(enumerate(bodies)), []
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"

    async def client():
        writer = None
        for number, body in waiting:
            try:
                if writer is None:
                    reader, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.write(head % len(body) + body)
                headers = await reader.readuntil(b"\r\n\r\n")
                assert headers.startswith(b"HTTP/1.1 200"), headers
                replies.append((number, await reader.readexactly(int(re.search(rb"length: (\d+)", headers)[1]))))
            except ConnectionRefusedError:
                return 0
            except (ConnectionError, asyncio.IncompleteReadError):
                return 1
            if b"connection: close" in headers:
                writer = writer.close()
        if writer:
            writer.close()
        return 0

    if during:
        asyncio.get_running_loop().call_later(0.5, during)
    return replies, sum(await asyncio.gather(*(client() for _ in range(clients))))


def as_bodies(texts, size):
    return [json.dumps({"inputs": texts[start : start + size]}).encode() for start in range(0, len(texts), size)]
