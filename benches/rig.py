"""Starts what a benchmark needs, on loopback. Whatever is measured has core 0; the load and the provider have core 1."""

import http.client
import json
import os
import random
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent
TOKEN = "bench-" + uuid.uuid4().hex
VERSION = "?api-version=2025-01-01"
PLANE = "/planes/radius/local"
GROUP = PLANE + "/resourcegroups/g0"
WIDGETS = GROUP + "/providers/Acme.Shop/widgets"
BODY = '{"location":"global","tags":{"env":"prod","team":"a"},"properties":{"size":3}}'
# Below the range that the system hands out, so that no outgoing connection takes the port of a server that is down.
PORTS = iter(random.sample(range(11_000, 15_000), 4_000))

# A provider that does no work. The type or name says how it answers.
PROVIDER = """
log_format calls '$msec $request_method $uri';
map $uri $team { ~/rare rare; default a; }
map $uri $resource { default '{"id":"$uri","name":"n","type":"Acme.Shop/widgets","location":"global",\
"tags":{"env":"prod","team":"$team"},"properties":{"provisioningState":"Succeeded","size":3,"note":"%(note)s"}}'; }
server {
  listen 127.0.0.1:%(port)d backlog=4096; client_max_body_size 8m; root %(folder)s;
  location / { return 200 $resource; }
  location /issuer/ { }
  location ~ /widgets/large$ { try_files /large.json =404; }
  location ~ /hot$ { access_log hot.log calls buffer=1m flush=200ms; return 200 $resource; }
  location ~ /slow/([^/]+)$ {
    access_log slow.log calls buffer=1m flush=200ms; add_header Retry-After 60;
    add_header Azure-AsyncOperation %(plane)s/providers/Acme.Shop/locations/global/operationStatuses/$1$is_args$args;
    return 201 '{"id":"$uri","properties":{"provisioningState":"Accepted"}}';
  }
  location ~ /brief/ {
    if ($request_method = GET) { return 200 $resource; }
    add_header Azure-AsyncOperation %(plane)s/providers/Acme.Shop/locations/global/operationStatuses/over$is_args$args;
    return 201 '{"id":"$uri","properties":{"provisioningState":"Accepted"}}';
  }
  location ~ /operationStatuses/over$ { return 200 '{"status":"Succeeded"}'; }
  location ~ /operationStatuses/ {
    access_log slow.log calls buffer=1m flush=200ms; add_header Retry-After 60; return 200 '{"status":"InProgress"}';
  }
}"""
FORWARDER = """
upstream provider { server 127.0.0.1:%(provider)d; keepalive 128; keepalive_requests 10000000; }
server {
  listen 127.0.0.1:%(port)d %(options)s; ssl_certificate tls.crt; ssl_certificate_key tls.key;
  client_max_body_size 8m; client_body_buffer_size 2m; proxy_max_temp_file_size 0;
  location / {
    proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_set_header Referer $scheme://$http_host$request_uri;
  }
}"""

# wrk spends a tenth of a second on its TLS handshakes, in which a fast server has too little to do and a slow one has
# enough. So the rate of a script's requests is taken after the first quarter of a second.
STEADY_RATE = """
local ffi = require "ffi"
ffi.cdef "int clock_gettime(int clock, long time[2]);"
local MONOTONIC, time, make_request = 1, ffi.new("long[2]"), request
local began, steady_since, steady_count, worker = nil, nil, 0, nil
request = function()
  ffi.C.clock_gettime(MONOTONIC, time)
  local now = tonumber(time[0]) + tonumber(time[1]) / 1e9
  began = began or now
  if steady_since then
    steady_count = steady_count + 1
    steady_rate = steady_count / (now - steady_since)
  elseif now > began + 0.25 then
    steady_since = now
  end
  return make_request()
end
setup = function(thread) worker = thread end
done = function() print("Steady/sec:", worker:get("steady_rate")) end"""


def free_port() -> int:
    for port in PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("every port for servers is used")


def wait_until(holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(holds)
        time.sleep(0.005)


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def tool(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ.get('UCP_TOOLS', '')}/conda/bin:{os.environ['PATH']}:/usr/sbin")
    if not found:
        raise SystemExit(f"{name} is missing; run .ci/install with UCP_TOOLS set")
    return found


def usage(pid: int) -> tuple[float, float]:
    """The CPU seconds that a process has used, and its peak resident megabytes."""
    nanoseconds = 0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            nanoseconds += int((task / "schedstat").read_text().split()[0])
    peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return nanoseconds / 1e9, int(peak) / 1024


@dataclass
class Server:
    url: str
    token: str = TOKEN
    process: "subprocess.Popen[bytes] | None" = None

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def call(self, method: str, target: str, body: object = None) -> tuple[int, Any, http.client.HTTPMessage]:
        """Status 0 means that no reply came."""
        url, trusting = urlsplit(self.url), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        secure = url.scheme == "https"
        link = (
            http.client.HTTPSConnection(url.netloc, context=trusting)
            if secure
            else http.client.HTTPConnection(url.netloc)
        )
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            link.request(
                method, url.path + target.removeprefix(self.url), None if body is None else json.dumps(body), headers
            )
            response = link.getresponse()
            raw = response.read()
            return response.status, json.loads(raw) if raw.startswith(b"{") else None, response.headers
        except OSError:
            return 0, None, http.client.HTTPMessage()
        finally:
            link.close()

    def put(self, target: str, properties: object) -> None:
        """Writes a record. Radius's are asynchronous, so it waits for the state."""
        target += "?api-version=2023-10-01-preview"
        located = {"location": "global"} if target.count("/") in (5, 7) and "System.Authorization" not in target else {}
        status, body, _ = self.call("PUT", target, {**located, "properties": properties})
        assert status in (200, 201), (target, status, body)
        if body.get("properties", {}).get("provisioningState", "Succeeded") != "Succeeded":
            wait_until(lambda: self.call("GET", target)[1]["properties"]["provisioningState"] == "Succeeded")

    def register(self, namespace: str, address: str | None, types: Sequence[str], schema: object = None) -> None:
        root = f"{PLANE}/providers/System.Resources/resourceproviders/{namespace}"
        self.put(root, {})
        for name in types:
            self.put(f"{root}/resourcetypes/{name}", {})
            self.put(f"{root}/resourcetypes/{name}/apiversions/2025-01-01", {"schema": schema or {}})
        offered: dict[str, Any] = {name: {"apiVersions": {"2025-01-01": {}}} for name in types}
        self.put(f"{root}/locations/global", {"resourceTypes": offered, **({"address": address} if address else {})})


@dataclass
class Load:
    rate: float
    count: int
    slowest: str = ""
    percentile_99: str = ""


class Postgres:
    """A PostgreSQL server on core 0, which ends with its rig."""

    def __init__(self, rig: "Rig", primary: "Postgres | None" = None) -> None:
        self.rig = rig
        self.port = free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}"
        self.data = rig.folder / f"postgres{self.port}"
        self.data.mkdir(mode=0o700)
        if os.geteuid() == 0:
            shutil.chown(self.data, "postgres")
        if primary:
            self.run("pg_basebackup", "-d", primary.url, "-R", "-c", "fast", "-N")
        else:
            self.run("initdb", "-A", "trust", "-E", "UTF8", "-U", "postgres", "-N")

    def run(self, program: str, *words: str) -> None:
        programs = self.rig.run("pg_config", "--bindir").strip()
        user = ["runuser", "-u", "postgres", "--"] if os.geteuid() == 0 else []
        self.rig.run("taskset", "-c", "0", *user, f"{programs}/{program}", "-D", str(self.data), *words)

    def start(self, options: str = "") -> "Postgres":
        self.run(
            "pg_ctl", "-w", "-l", f"{self.data}/log", "-o", f"-h 127.0.0.1 -p {self.port} -k '' {options}", "start"
        )
        self.rig.callback(self.crash)
        return self

    def crash(self) -> None:
        if (self.data / "postmaster.pid").exists():
            self.run("pg_ctl", "-w", "-m", "immediate", "stop")


class Rig(ExitStack):
    """A scratch folder, the static provider, and everything that is started until it is left."""

    def __init__(self, binary: str, on_postgres: bool, seconds: int) -> None:
        super().__init__()
        self.binary, self.seconds = binary, seconds
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -keyout tls.key -out tls.crt"
        self.run("openssl", "req", *flags.split())
        (self.folder / "large.json").write_text(
            json.dumps({"id": WIDGETS + "/large", "properties": {"text": "x" * 2**20}})
        )
        self.provider_port = free_port()
        self.provider = self.nginx(
            1,
            self.provider_port,
            PROVIDER % {"port": self.provider_port, "note": "x" * 70, "plane": PLANE, "folder": self.folder},
        )
        self.postgres = Postgres(self).start().url if on_postgres else None

    def run(self, *command: str, **environment: str) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env={**os.environ, **environment}, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, (command, done.stdout[-2000:], done.stderr[-2000:])
        return done.stdout

    def start(self, core: int, *command: str, **environment: str) -> "subprocess.Popen[bytes]":
        env = {**os.environ, "HOME": str(self.folder), **environment}
        with open(self.folder / f"{uuid.uuid4().hex}.log", "wb") as log:
            process = subprocess.Popen(
                ["taskset", "-c", str(core), *command], cwd=self.folder, env=env, stdout=log, stderr=log
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def nginx(self, core: int, port: int, servers: str, scheme: str = "http") -> Server:
        config = self.folder / f"{port}.conf"
        config.write_text(
            f"daemon off; master_process off; pid {port}.pid; events {{ worker_connections 8192; }}\n"
            f"http {{ access_log off; keepalive_requests 10000000; default_type application/json; {servers} }}"
        )
        process = self.start(core, tool("nginx"), "-p", str(self.folder), "-e", "stderr", "-c", str(config))
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        return Server(f"{scheme}://127.0.0.1:{port}", process=process)

    def forwarder(self, options: str = "") -> Server:
        """nginx in the place of ucp."""
        port = free_port()
        servers = FORWARDER % {"port": port, "provider": self.provider_port, "options": options}
        return self.nginx(0, port, servers, "https" if "ssl" in options else "http")

    def database(self) -> str:
        name = "ucp" + uuid.uuid4().hex
        if not self.postgres:
            return f"sqlite:{self.folder}/{name}.db"
        self.run("psql", self.postgres, "-c", f"create database {name}")
        return f"{self.postgres}/{name}"

    def serve(self, database: str, *flags: str, port: int = 0) -> Server:
        port = port or free_port()
        process = self.start(
            0,
            self.binary,
            "serve",
            "--listen",
            f"127.0.0.1:{port}",
            "--database",
            database,
            *flags,
            UCP_ADMIN_TOKEN=TOKEN,
        )
        has_tls = any(flag.startswith("--tls") for flag in flags)
        server = Server(f"{'https' if has_tls else 'http'}://127.0.0.1:{port}", process=process)
        wait_until(
            lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0 and server.call("GET", "/readyz")[0] == 200
        )
        return server

    def prepare(self, server: Server) -> Server:
        server.register("Acme.Shop", self.provider.url, ["widgets", "gadgets", "slow", "brief"])
        server.put(GROUP, {})
        return server

    def ucp(self, *flags: str) -> Server:
        """ucp with its default settings, a new database, the provider and one group."""
        return self.prepare(self.serve(self.database(), *flags))

    def cli(self, server: Server, *words: str) -> str:
        return self.run(self.binary, *words, UCP_URL=server.url, UCP_TOKEN=server.token)

    def load(
        self,
        server: Server,
        path: str,
        method: str = "GET",
        body: str = "nil",
        connections: int = 64,
        count: int = 0,
        rate: float = 0,
    ) -> Load:
        """Runs wrk. `path` and `body` are Lua expressions, in which `n` counts and `name` is new each time.

        With a `count` it stops after about that many replies, and otherwise by the clock. With a `rate`, each
        connection waits a random time between requests, so that all together ask for about that many a second.
        """
        lines = [
            f'local n, replies, prefix = -1, 0, "{urlsplit(server.url).path}"',
            f"math.randomseed({uuid.uuid4().int % 10**9})",
            f'wrk.headers["Authorization"] = "Bearer {server.token}"',
        ]
        is_one_request = method == "GET" and path.count('"') == 2
        if is_one_request:
            lines.append(f"wrk.path = prefix .. {path}")
        else:
            lines.append(
                f"""wrk.headers["Content-Type"] = "application/json"
                request = function()
                  n = n + 1
                  local name = "w" .. math.random(1e9) .. "-" .. n
                  return wrk.format("{method}", prefix .. {path}, nil, {body})
                end"""
            )
            lines.append(STEADY_RATE)
        if count:
            lines.append(f"response = function() replies = replies + 1; if replies >= {count} then os.exit(0) end end")
        if rate:
            lines.append(f"delay = function() return math.random() * {2e3 * connections / rate} end")
        script = self.folder / f"{uuid.uuid4().hex}.lua"
        script.write_text("\n".join(lines))
        began = time.monotonic()
        flags = f"-t1 -c{connections} -d{1200 if count else self.seconds}s --timeout 30s --latency".split()
        report = self.run("taskset", "-c", "1", tool("wrk"), *flags, "-s", str(script), server.url)
        if count:
            return Load(count / (time.monotonic() - began), count)
        assert "Non-2xx" not in report and "Socket errors" not in report, (path, report)

        def figure(pattern: str) -> str:
            return str(re.findall(pattern, report)[0])

        return Load(
            rate=float(figure(r"Requests/sec:\s+(\S+)" if is_one_request else r"Steady/sec:\s+(\S+)")),
            count=int(figure(r"(\d+) requests in")),
            slowest=figure(r"Latency\s+\S+\s+\S+\s+(\S+)"),
            percentile_99=figure(r"\s99%\s+(\S+)"),
        )

    def reads(self, server: Server, target: str = WIDGETS + "/a" + VERSION, connections: int = 64) -> float:
        return self.load(server, f'"{target}"', connections=connections).rate

    def creates(
        self, server: Server, collection: str = WIDGETS, connections: int = 64, count: int = 0, rate: float = 0
    ) -> Load:
        return self.load(
            server, f'"{collection}/" .. name .. "{VERSION}"', "PUT", f"'{BODY}'", connections, count, rate
        )
