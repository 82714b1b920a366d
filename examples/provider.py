#!/usr/bin/env python3
"""A provider in the standard library alone: `carts` are made at once, and `orders` take a while.

    python3 examples/provider.py 9100
    ucp provider register -f examples/provider/manifest.yaml
    ucp provider check Acme.Shop/orders

If PROVIDER_TOKEN is set, only calls with that bearer token are served; register it with --token-file.
"""

import hmac
import json
import os
import sys
import threading
import uuid
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]
Reply = tuple[int, Json | None, dict[str, str]]

lock = threading.Lock()
resources: dict[str, Json] = {}  # by ID in lower case, since IDs ignore case
operations: dict[str, str] = {}


def error(status: int, code: str, message: str) -> Reply:
    return status, {"error": {"code": code, "message": message}}, {}


def start(resource: Json, state: str, query: str) -> dict[str, str]:
    """Begins slow work on a resource, and returns the headers that say where to poll."""
    name = str(uuid.uuid4())
    operations[name], resource["properties"]["provisioningState"] = "InProgress", state

    def finish() -> None:
        with lock:  # The resource changes no later than the operation's status.
            if state == "Deleting":
                del resources[resource["id"].lower()]
            resource["properties"]["provisioningState"] = operations[name] = "Succeeded"

    threading.Timer(0.5, finish).start()
    root = resource["id"].lower().split("/providers/")[0].split("/resourcegroups/")[0]  # its plane or subscription
    url = f"{root}/providers/Acme.Shop/locations/global/operationStatuses/{name}?{query}"
    return {"Azure-AsyncOperation": url, "Retry-After": "1"}


def read(path: str, scope: str, rest: list[str]) -> Reply:
    if rest[0] == "locations" and rest[-1] in operations:
        return 200, {"name": rest[-1], "status": operations[rest[-1]]}, {"Retry-After": "1"}
    if len(rest) == 1:
        inside = [found for key, found in resources.items() if key.startswith(scope + "/")]
        return 200, {"value": [found for found in inside if found["type"].lower().endswith("/" + rest[0])]}, {}
    found = resources.get(path.lower())
    return (200, found, {"ETag": found["etag"]}) if found else error(404, "NotFound", f"{path} was not found.")


def answer(method: str, path: str, query: str, conditions: Message, body: Json) -> Reply:
    scope, _, tail = path.lower().partition("/providers/acme.shop/")
    rest, old = tail.split("/"), resources.get(path.lower())
    if method == "GET":
        return read(path, scope, rest)
    if len(rest) != 2 or method == "POST":
        return error(405, "MethodNotAllowed", "There are no children or actions here.")
    if not old and method != "PUT":
        return (204, None, {}) if method == "DELETE" else error(404, "NotFound", f"{path} was not found.")
    if old and old["properties"]["provisioningState"] != "Succeeded":
        return error(409, "Conflict", "An operation is still running.")
    if_match = conditions["If-Match"]
    if old and conditions["If-None-Match"] == "*":
        return error(412, "PreconditionFailed", "The resource exists.")
    if if_match and (not old or if_match not in ("*", old["etag"])):
        return error(412, "PreconditionFailed", "The resource has changed.")
    if old and method == "DELETE":
        if rest[0] == "orders":
            return 202, None, start(old, "Deleting", query)
        del resources[path.lower()]
        return 200, None, {}

    base: Json = old if old and method == "PATCH" else {"location": "global", "tags": {}, "properties": {}}
    spelled = old["id"] if old else path
    resource = resources[path.lower()] = {
        "id": spelled,
        "name": spelled.rsplit("/", 1)[1],
        "type": f"Acme.Shop/{rest[0]}",
        "location": body.get("location", base["location"]),
        "tags": body.get("tags", base["tags"]),
        "etag": f'"{uuid.uuid4()}"',
        "properties": {**base["properties"], **(body.get("properties") or {}), "provisioningState": "Succeeded"},
    }
    headers = start(resource, "Provisioning", query) if rest[0] == "orders" and method == "PUT" else {}
    return 200 if old else 201, resource, {"ETag": resource["etag"], **headers}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self) -> Reply:
        raw, token = self.rfile.read(int(self.headers.get("Content-Length", 0))), os.environ.get("PROVIDER_TOKEN")
        if token and not hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()
        ):
            return error(401, "InvalidProviderToken", "Only ucp may call this provider.")
        try:
            body = json.loads(raw or "{}")
        except ValueError:
            body = None
        if not isinstance(body, dict) or not isinstance(body.get("properties") or {}, dict):
            return error(400, "InvalidRequestContent", "The body and its properties must be JSON objects.")
        path, _, query = self.path.partition("?")
        with lock:
            status, result, headers = answer(self.command, unquote(path), query, self.headers, body)
            return status, json.loads(json.dumps(result)), headers

    def serve(self) -> None:
        status, body, headers = self.reply()
        raw = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": str(len(raw)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(raw)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST = serve


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 9100), Handler)
    print(f"Serving Acme.Shop at http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
