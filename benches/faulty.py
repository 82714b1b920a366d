"""A provider that drops, delays and fails, and just enough HTTP/1.1 on asyncio for it and its callers."""

import asyncio
import json
import random
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rig import PLANE, TOKEN, VERSION

Json = dict[str, Any]
STATUSES = PLANE + "/providers/Acme.Shop/locations/global/operationStatuses/"
BROKEN = (OSError, EOFError)


async def read_message(reader: asyncio.StreamReader) -> tuple[list[str], Json]:
    """The words of the first line, and the body."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
    body = await reader.readexactly(int(length[1])) if length else b""
    return head.decode().split(maxsplit=2)[:2], json.loads(body) if body.startswith(b"{") else {}


def message(head: str, body: object) -> bytes:
    text = "" if body is None else json.dumps(body)
    return f"{head}\r\nContent-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


class Caller:
    """Keeps one connection to each replica."""

    def __init__(self, ports: list[int], rng: random.Random) -> None:
        self.ports = ports
        self.rng = rng
        self.idle: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}

    async def call(self, method: str, target: str, body: object = None) -> tuple[int, Json]:
        """Sends a request to any replica that listens. Status 0 means that no reply came."""
        while True:
            port = self.rng.choice(self.ports)
            try:
                is_open = port in self.idle
                reader, writer = self.idle.pop(port) if is_open else await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                await asyncio.sleep(0.01)
                continue
            if not reader.at_eof():
                break
            writer.close()
        try:
            writer.write(message(f"{method} {target} HTTP/1.1\r\nHost: soak\r\nAuthorization: Bearer {TOKEN}", body))
            (_, status), reply = await read_message(reader)
        except BROKEN:
            writer.close()
            return 0, {}
        self.idle[port] = (reader, writer)
        return int(status), reply

    async def insist(self, method: str, target: str, body: object = None) -> Json:
        """Repeats a request through outages, which must then succeed."""
        while True:
            status, reply = await self.call(method, target, body)
            if 0 < status < 500:
                assert status < 300, (method, target, status, reply)
                return reply
            await asyncio.sleep(0.05)


@dataclass
class Reply:
    status: int
    body: Json | None = None
    header: str = ""


def error(status: int, code: str) -> Reply:
    return Reply(status, {"error": {"code": code, "message": "From the soak's provider."}})


def group_of(key: str) -> str:
    return key.split("/")[5]


class Provider:
    """In `lax_group` a PATCH creates a resource that is absent, as it does at some providers."""

    def __init__(self, rng: random.Random, lax_group: str) -> None:
        self.rng = rng
        self.lax_group = lax_group
        self.resources: dict[str, Json] = {}
        self.held: Counter[str] = Counter()
        self.most_held: Counter[str] = Counter()
        self.outcomes: dict[str, str] = {}
        self.changes = 0
        self.has_faults = True
        # asyncio lets go of a task whose connection is lost, even while it is still at work.
        self.serving: set[object] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.serving.add(asyncio.current_task())
        with suppress(*BROKEN, asyncio.CancelledError):
            while reply := await self.answer(*await read_message(reader)):
                writer.write(message(f"HTTP/1.1 {reply.status} Soak{reply.header}", reply.body))
        writer.close()
        self.serving.remove(asyncio.current_task())

    def is_unlucky(self, one_in: int) -> bool:
        return self.has_faults and self.rng.randrange(one_in) == 0

    async def dawdle(self) -> None:
        if self.is_unlucky(20):
            await asyncio.sleep(self.rng.random() / 5)

    async def answer(self, line: list[str], body: Json) -> Reply | None:
        """Nothing means that the connection is dropped."""
        await self.dawdle()
        if self.is_unlucky(400):
            return self.rng.choice([None, error(500, "FailedBefore")])
        reply = self.act(line[0], line[1].split("?")[0], body)
        await self.dawdle()
        if self.is_unlucky(400):
            return self.rng.choice([None, error(500, "FailedAfter")])
        return reply

    def store(self, key: str, resource: Json | None, state: str = "Succeeded") -> None:
        group = group_of(key)
        self.changes += 1
        self.held[group] += (resource is not None) - (key in self.resources)
        self.most_held[group] = max(self.most_held[group], self.held[group])
        if resource is None:
            self.resources.pop(key, None)
            return
        properties = {**resource["properties"], "provisioningState": state}
        self.resources[key] = {**resource, "id": key, "etag": f'"{self.changes}"', "properties": properties}

    def act(self, method: str, key: str, body: Json) -> Reply:
        if key.startswith(STATUSES):
            return Reply(200, {"status": self.outcomes[key]})
        if key.endswith("/widgets"):
            scope = key.split("/providers/")[0] + "/"
            return Reply(200, {"value": [it for other, it in self.resources.items() if other.startswith(scope)]})
        takes_patch = key in self.resources or group_of(key) == self.lax_group
        if method == "PUT" or (method == "PATCH" and takes_patch):
            is_slow = self.is_unlucky(20)
            self.store(key, self.resources.get(key, {"properties": {}}) | body, "Updating" if is_slow else "Succeeded")
            return Reply(201, self.resources[key], self.finish_later(key, method) if is_slow else "")
        if key not in self.resources:
            return Reply(204) if method == "DELETE" else error(404, "NotFound")
        if method == "GET":
            return Reply(200, self.resources[key])
        if self.is_unlucky(20):
            self.store(key, self.resources[key], "Deleting")
            return Reply(202, None, self.finish_later(key, method))
        self.store(key, None)
        return Reply(200)

    def finish_later(self, key: str, method: str) -> str:
        """Returns the header that names the operation."""
        status = f"{STATUSES}{self.changes}"
        started = self.resources[key]
        self.outcomes[status] = "InProgress"

        def finish() -> None:
            if self.resources.get(key) is not started:
                self.outcomes[status] = "Canceled"
                return
            self.outcomes[status] = "Failed" if self.is_unlucky(5) else "Succeeded"
            is_gone = method == "DELETE" and self.outcomes[status] == "Succeeded"
            self.store(key, None if is_gone else started, self.outcomes[status])

        asyncio.get_running_loop().call_later(self.rng.random(), finish)
        return f"\r\nAzure-AsyncOperation: {status}{VERSION}"
