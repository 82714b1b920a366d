"""Many resources, operations, writers and watchers, and the features that work on many at once."""

import json
import re
import resource
import selectors
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from features import questions, quota_cost
from rig import BODY, GROUP, PLANE, ROOT, VERSION, WIDGETS, Rig, Server, timed, tool, usage, wait_until


def million(rig: Rig) -> Iterator[str]:
    database = rig.database()
    ucp = rig.prepare(rig.serve(database))

    def fill(first_group: int, groups: int) -> None:
        group = f'"{PLANE}/resourcegroups/g" .. ({first_group} + n % {groups})'
        rig.load(ucp, group, "PUT", "'{}'", count=groups + 128)
        rig.load(
            ucp,
            f'{group} .. "/providers/Acme.Shop/widgets/" .. name .. "{VERSION}"',
            "PUT",
            f"'{BODY}'",
            count=100 * groups,
        )

    def measure() -> dict[str, float]:
        rare = {
            "rare tag": "tagName eq 'team' and tagValue eq 'rare'",
            "rare type": "resourceType eq 'Acme.Shop/gadgets'",
        }
        pages = {name: f"{PLANE}/resources?$filter={quote(text)}" for name, text in rare.items()}
        pages |= {"plane": PLANE + "/resources", "group": PLANE + "/resourcegroups/g7/resources"}
        rates = {f"page, {name}": rig.reads(ucp, target) for name, target in pages.items()}
        anywhere = f'"{PLANE}/resourcegroups/g" .. math.random(10, 99) .. "/providers/Acme.Shop/widgets/" .. name .. "{VERSION}"'
        return rates | {"writes": rig.load(ucp, anywhere, "PUT", f"'{BODY}'").rate}

    fill(0, 100)
    rig.load(
        ucp,
        f'"{PLANE}/resourcegroups/g" .. (n % 100) .. "/providers/Acme.Shop/gadgets/rare" .. name .. "{VERSION}"',
        "PUT",
        "'{}'",
        count=100,
    )
    small = measure()
    fill(100, 9900)
    for name, rate in measure().items():
        yield f"{name}: {rate:,.0f}/s among a million, {rate / small[name]:.2f}x the rate among 10,000"
    yield from questions(rig, ucp)
    yield from quota_cost(rig, ucp)
    yield f"peak memory {usage(ucp.pid)[1]:.0f} MB"
    for output in ("table", "json"):
        command = f"'{rig.binary}' resource list --all -o {output} | wc -l"
        began, lines = time.monotonic(), int(rig.run("sh", "-c", command, UCP_URL=ucp.url, UCP_TOKEN=ucp.token))
        yield f"ucp resource list --all -o {output}: {lines:,} lines in {time.monotonic() - began:.1f} s"
    assert ucp.process
    ucp.process.kill()
    ucp.process.wait()
    yield f"ready {timed(lambda: rig.serve(database)):.2f} s after a SIGKILL"


def open_operations(rig: Rig) -> Iterator[str]:
    ucp = rig.ucp()
    quiet, began = rig.reads(ucp), time.monotonic()
    made = rig.creates(ucp, GROUP + "/providers/Acme.Shop/slow", count=100_000)
    ended = time.monotonic()
    time.sleep(max(0, began + 62 - ended))
    polling = rig.reads(ucp)
    time.sleep(max(0, ended + 65 - time.monotonic()))
    calls: dict[str, list[float]] = {}
    for line in (rig.folder / "slow.log").read_text().splitlines():
        when, _, path = line.split()
        calls.setdefault(path.rsplit("/", 1)[1], []).append(float(when))
    delays = sorted(times[1] - times[0] - 60 if times[1:] else float("inf") for times in calls.values())
    yield f"{len(delays):,} operations, opened at {made.rate:,.0f}/s; polls late by {statistics.median(delays):.2f} s, at worst {delays[-1]:.2f} s"
    yield f"reads meanwhile: {polling / quiet:.2f}x their rate; peak memory {usage(ucp.pid)[1]:.0f} MB"


def asynchronous_writes(rig: Rig) -> Iterator[str]:
    """From the PUT to the listed end, with a provider that is done by the first poll and a client that never polls."""
    ucp, brief = rig.ucp(), GROUP + "/providers/Acme.Shop/brief"
    running = f"{GROUP}/resources?$top=1&$filter=" + quote("provisioningState eq 'Accepted'")

    def until_listed(write: Callable[[], object]) -> float:
        began = time.monotonic()
        write()
        wait_until(lambda: not ucp.call("GET", running)[1]["value"])
        return time.monotonic() - began

    alone = [until_listed(partial(ucp.call, "PUT", f"{brief}/a{number}{VERSION}", {})) for number in range(5)]
    yield f"one alone: listed as ended after {1e3 * statistics.median(alone):.0f} ms, nearly all before the first poll"
    seconds = until_listed(lambda: rig.creates(ucp, brief, count=20_000))
    yield f"20,000 of them: {20_000 / seconds:,.0f}/s, {20_000 / seconds / rig.creates(ucp).rate:.2f}x synchronous ones"


def contention(rig: Rig) -> Iterator[str]:
    writes = rig.load(rig.ucp(), f'"{WIDGETS}/hot{VERSION}"', "PUT", f"'{BODY}'")
    time.sleep(0.5)
    log = (rig.folder / "hot.log").read_text()
    yield f"64 writers on one resource: {writes.rate:,.0f}/s, the slowest {writes.slowest}, {log.count(' GET ') / log.count(' PUT '):.2f} GETs a write"


def replicas(rig: Rig) -> Iterator[str]:
    if not rig.postgres:
        return
    database = rig.database()
    servers = [rig.prepare(rig.serve(database)), rig.serve(database), rig.serve(database)]
    alone = rig.creates(servers[0], connections=192).rate
    with ThreadPoolExecutor() as pool:
        together = sum(load.rate for load in pool.map(rig.creates, servers))
    yield f"192 writers: {alone:,.0f}/s on one replica, {together:,.0f}/s over three"


def watchers(rig: Rig) -> Iterator[str]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    ucp, waiting = rig.ucp(), selectors.DefaultSelector()
    head = f"GET {GROUP}/changes HTTP/1.1\r\nHost: bench\r\nAccept: text/event-stream\r\nAuthorization: Bearer {ucp.token}\r\n\r\n"
    for _ in range(1000):
        stream = rig.enter_context(socket.create_connection(("127.0.0.1", urlsplit(ucp.url).port or 0)))
        stream.sendall(head.encode())
        stream.recv(4096)
        waiting.register(stream, selectors.EVENT_READ, stream)

    def reach_all(name: str) -> None:
        ucp.call("PUT", f"{WIDGETS}/{name}{VERSION}", {})
        told = 0
        while told < 1000:
            told += sum(name.encode() in key.data.recv(65536) for key, _ in waiting.select())

    times = [timed(lambda name=f"change{number}x": reach_all(name)) for number in range(20)]  # type: ignore[misc]
    yield f"a write reaches 1,000 streams in {1e3 * statistics.median(times):.0f} ms, at worst {1e3 * max(times):.0f}"


def idle(rig: Rig) -> Iterator[str]:
    ucp = rig.ucp()
    before = usage(ucp.pid)[0]
    time.sleep(10)
    spent, peak = usage(ucp.pid)
    own = int(re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{ucp.pid}/status").read_text())[0]) / 1024
    yield f"idle: {(spent - before) * 10:.2f}% of a core; {peak:.0f} MB resident, all but {own:.0f} of it mapped files"


def group_deletion(rig: Rig) -> Iterator[str]:
    ucp = rig.ucp()
    ucp.register("Acme.Kinds", None, ["apps"])
    rig.creates(ucp, GROUP + "/providers/Acme.Kinds/apps", count=10_000)
    yield f"ucp group delete, 10,000 resources: {timed(lambda: rig.cli(ucp, 'group', 'delete', 'g0', '--yes')):.1f} s"


def stacks(rig: Rig) -> Iterator[str]:
    ucp = rig.ucp()
    ucp.register("Acme.Kinds", None, ["apps"])
    commands = {"plan": ["plan"], "apply": ["apply", "--yes"], "plan again": ["plan"], "destroy": ["destroy", "--yes"]}
    for size in (500, 5000):
        resources = {
            f"r{n}": {"type": "Acme.Kinds/apps", "properties": {"of": f"${{resources.r{n // 10}.id}}" if n else ""}}
            for n in range(size)
        }
        (rig.folder / "stack.yaml").write_text(json.dumps({"resources": resources}))
        for name, words in commands.items():
            began = time.monotonic()
            rig.cli(ucp, "stack", *words, "s", "-g", "g0", "-f", "stack.yaml")
            yield f"ucp stack {name}, {size:,} resources: {time.monotonic() - began:.2f} s"


def terraform(rig: Rig) -> Iterator[str]:
    ucp, example, tofu = rig.ucp(), rig.folder / "example", tool("tofu")
    shutil.copytree(ROOT / "examples/terraform", example, ignore=shutil.ignore_patterns("state"))
    config = example / "provider.yaml"
    config.write_text(config.read_text().replace("binary: tofu", f"binary: {tofu}"))
    rig.start(0, rig.binary, "provider", "terraform", "--config", str(config), UCP_URL=ucp.url, UCP_TOKEN=ucp.token)
    buckets = GROUP + "/providers/Acme.Infra/buckets"
    wait_until(lambda: ucp.call("GET", buckets + VERSION)[0] == 200)

    def through(server: Server, name: str) -> None:
        status = server.call("PUT", f"{buckets}/{name}{VERSION}", {"properties": {"region": "eu"}})[2][
            "Azure-AsyncOperation"
        ]
        while (outcome := server.call("GET", status)[1]["status"]) == "InProgress":
            time.sleep(0.02)
        assert outcome == "Succeeded"

    def bare(name: str) -> None:
        flags = ["-auto-approve", f"-state={rig.folder}/{name}.tfstate", f"-var=name={name}", "-var=region=eu"]
        subprocess.run(
            ["taskset", "-c", "0", tofu, "apply", *flags], cwd=example / "bucket", check=True, capture_output=True
        )

    def compare(numbers: range) -> str:
        pairs = [(timed(partial(through, ucp, f"b{n}")), timed(partial(bare, f"b{n}"))) for n in numbers]
        ours, theirs = (statistics.median(times) for times in zip(*pairs))
        return f"a new Terraform resource beside {numbers[0]}: {ours:.2f} s, {ours - theirs:.2f} s more than tofu apply"

    made = 0
    for size in (20, 200):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(through, ucp), (f"b{n}" for n in range(made, size))))
        made = size + 7
        yield compare(range(size, made))
