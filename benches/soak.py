#!/usr/bin/env python3
"""Races writes on three replicas through faults, kills, cascades and a failover, then compares ucp with its provider."""

import argparse
import asyncio
import os
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from urllib.parse import quote, urlsplit

from faulty import Caller, Json, Provider, group_of
from rig import PLANE, VERSION, Postgres, Rig, Server, wait_until

WRITERS = 64
METHODS = ["PUT", "PUT", "PUT", "PATCH", "DELETE", "DELETE"]
GROUPS = [f"g{number}" for number in range(8)]
# The first group has a quota. Its writers use more names than fit.
QUOTA = 60
QUOTA_NAMES = 200
DELETED_GROUPS = GROUPS[1:4]
# Only a resource's last writes show at the end. So elsewhere a few names are fought over, and then left for good.
CONTESTED_NAMES = 3
WRITES_PER_NEW_NAME = 100
WRITES_PER_CASCADE = 2000
SECONDS_OF_RACING = 5
SECONDS_TO_DELETE = 600
SECONDS_TO_SETTLE = 120
FLAGS = ("--provider-timeout", "5s", "--sweep-interval", "0s")

Picture = dict[str, tuple[object, object]]


def group_id(group: str) -> str:
    return f"{PLANE}/resourcegroups/{group}"


def as_listed(item: Json) -> tuple[object, object]:
    return item["tags"], item["provisioningState"]


def differences(what: str, found: Json, expected: Json) -> list[str]:
    keys = sorted(found.keys() | expected.keys())
    return [
        f"{what}: {key} is {found.get(key)}, not {expected.get(key)}"
        for key in keys
        if found.get(key) != expected.get(key)
    ]


class Soak:
    def __init__(self, rig: Rig, seed: int, writes: int, kills: int) -> None:
        self.rig = rig
        self.rng = random.Random(seed)
        self.writes = writes
        self.kills = kills
        self.provider = Provider(self.rng, lax_group=GROUPS[0])
        self.statuses: Counter[int] = Counter()
        self.cascades = 0
        self.written_groups = list(GROUPS)
        self.followed: Picture = {}
        self.primary = Postgres(rig).start("-c synchronous_standby_names=*")
        self.standby = Postgres(rig, self.primary).start()
        self.database = f"{self.primary.url},127.0.0.1:{self.standby.port}/postgres"
        self.replicas = [rig.serve(self.database, *FLAGS) for _ in range(3)]
        self.ports = [urlsplit(replica.url).port or 0 for replica in self.replicas]

    def caller(self) -> Caller:
        return Caller(self.ports, self.rng)

    def any_id(self) -> str:
        group = self.rng.choice(self.written_groups)
        if group == GROUPS[0]:
            name = self.rng.randrange(QUOTA_NAMES)
        else:
            name = self.statuses.total() // WRITES_PER_NEW_NAME + self.rng.randrange(CONTESTED_NAMES)
        return f"{group_id(group)}/providers/Acme.Shop/widgets/w{name}"

    async def progress(self, fraction: float) -> None:
        while self.statuses.total() < fraction * self.writes:
            await asyncio.sleep(0.02)

    async def write(self) -> None:
        caller = self.caller()
        while self.statuses.total() < self.writes:
            target = self.any_id()
            used = self.any_id()
            tags = {"n": str(self.rng.randrange(10**6))}
            properties = {} if used == target else {"uses": used}
            bodies = {"PUT": {"tags": tags, "properties": properties}, "PATCH": {"tags": tags}, "DELETE": None}
            method = self.rng.choice(METHODS)
            status, _ = await caller.call(method, target + VERSION, bodies[method])
            self.statuses[status] += 1
            if status == 503:
                await asyncio.sleep(0.2)

    def restart(self, index: int) -> Server:
        process = self.replicas[index].process
        assert process and process.poll() is None, "a replica ended by itself"
        process.kill()
        process.wait()
        return self.rig.serve(self.database, *FLAGS, port=self.ports[index])

    async def kill(self) -> None:
        for number in range(self.kills):
            await self.progress((number + 0.5) / self.kills)
            index = self.rng.randrange(len(self.replicas))
            self.replicas[index] = await asyncio.to_thread(self.restart, index)

    async def fail_over(self) -> None:
        await self.progress(0.5)
        await asyncio.to_thread(self.primary.crash)
        await asyncio.to_thread(self.standby.run, "pg_ctl", "-w", "promote")

    async def cascade(self) -> None:
        """Deletes groups under their writers, and checks that each goes empty."""
        caller = self.caller()
        while self.statuses.total() < self.writes:
            group = self.rng.choice(DELETED_GROUPS)
            began = time.monotonic()
            while (await caller.call("GET", group_id(group)))[0] != 404:
                waited = time.monotonic() - began
                assert waited < SECONDS_TO_DELETE, f"the deletion of {group} does not end"
                # A deletion that meets a failure gives up, and the writers would fill the group again for ever.
                if waited > SECONDS_OF_RACING:
                    self.written_groups = [other for other in GROUPS if other != group]
                await caller.call("DELETE", group_id(group) + "?cascade=true")
                await asyncio.sleep(0.5)
            assert self.provider.held[group] == 0, f"the deletion of {group} left orphans"
            self.cascades += 1
            await caller.insist("PUT", group_id(group), {})
            self.written_groups = list(GROUPS)
            print(
                f"after {self.statuses.total():,} writes, {group} went in {time.monotonic() - began:.0f} s", flush=True
            )
            await self.progress(min(1, (self.statuses.total() + WRITES_PER_CASCADE) / self.writes))

    async def follow(self, cursor: str) -> None:
        caller = self.caller()
        while True:
            page = await caller.insist("GET", f"{PLANE}/changes?after={cursor}&$top=1000")
            for event in page["value"]:
                key = event["subject"]
                assert "/Acme.Shop/" in key, f"misspelled: {event}"
                assert event["type"].endswith("created") != (key in self.followed), f"out of order: {event}"
                self.followed[key] = as_listed(event["data"])
                if event["type"].endswith("deleted"):
                    del self.followed[key]
            cursor = page["cursor"]
            if "nextLink" not in page:
                await asyncio.sleep(0.1)

    async def pages(self, target: str) -> list[Json]:
        caller = self.caller()
        items: list[Json] = []
        while target:
            page = await caller.insist("GET", target)
            items += page["value"]
            target = page.get("nextLink", "").removeprefix("http://soak")
        return items

    async def wrong_rows(self) -> list[str]:
        truth = {
            key: (it["tags"], it["properties"]["provisioningState"]) for key, it in self.provider.resources.items()
        }
        listed = {item["id"]: as_listed(item) for item in await self.pages(PLANE + "/resources?$top=1000")}
        return differences("inventory", listed, truth) + differences("follower", self.followed, truth)

    async def wrong_counts(self) -> list[str]:
        resources = self.provider.resources
        expected = {
            "group": Counter(map(group_of, resources)),
            "state": Counter(it["properties"]["provisioningState"] for it in resources.values()),
        }
        wrong = []
        for by, counts in expected.items():
            rows = await self.pages(f"{PLANE}/resources/counts?by={by}")
            wrong += differences("count", {row["key"].split("/")[-1]: row["count"] for row in rows}, dict(counts))
        return wrong

    async def wrong_references(self) -> list[str]:
        caller = self.caller()
        resources = dict(self.provider.resources)
        expected = {
            key: [it["properties"]["uses"]] if "uses" in it["properties"] else [] for key, it in resources.items()
        }
        found = {
            key: (await caller.insist("GET", f"{PLANE}/references?resourceId={quote(key)}"))["uses"]
            for key in resources
        }
        return differences("references", found, expected)

    async def settles(self, check: Callable[[], Awaitable[list[str]]]) -> None:
        deadline = time.monotonic() + SECONDS_TO_SETTLE
        while wrong := await check():
            assert time.monotonic() < deadline, f"{len(wrong)} are wrong:\n" + "\n".join(wrong[:20])
            await asyncio.sleep(1)

    async def run(self) -> None:
        listener = await asyncio.start_server(self.provider.serve, "127.0.0.1", backlog=1024)
        ucp = self.replicas[0]
        ucp.register("Acme.Shop", f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", ["widgets"])
        for group in GROUPS:
            ucp.put(group_id(group), {})
        quota = group_id(GROUPS[0]) + "/providers/System.Authorization/quotas/most"
        await self.caller().insist("PUT", quota, {"properties": {"limit": QUOTA}})
        wait_until(lambda: all(replica.call("GET", quota)[0] == 200 for replica in self.replicas))

        async with asyncio.TaskGroup() as tasks:
            follower = tasks.create_task(self.follow(ucp.call("GET", PLANE + "/resources")[1]["cursor"]))
            await asyncio.gather(self.kill(), self.fail_over(), self.cascade(), *(self.write() for _ in range(WRITERS)))
            self.provider.has_faults = False
            for check in (self.wrong_rows, self.wrong_counts, self.wrong_references):
                await self.settles(check)
            follower.cancel()
        assert self.provider.most_held[GROUPS[0]] <= QUOTA, "the quota was passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the ucp to try")
    parser.add_argument("--seed", type=int, default=1, help="of the writes and faults; timing still varies")
    parser.add_argument("--writes", type=int, default=1_000_000)
    parser.add_argument("--kills", type=int, default=1000)
    options = parser.parse_args()
    began = time.monotonic()
    with Rig(os.path.abspath(options.binary), False, 0) as rig:
        soak = Soak(rig, options.seed, options.writes, options.kills)
        asyncio.run(soak.run())
    print(f"{soak.statuses.total():,} writes, by status {dict(sorted(soak.statuses.items()))}")
    print(f"{options.kills:,} kills, {soak.cascades:,} cascades and a failover, in {time.monotonic() - began:.0f} s")
    print(f"the quota of {QUOTA} held {soak.provider.most_held[GROUPS[0]]} at most")
    print(f"all {len(soak.provider.resources):,} rows, their counts, their references and the follower agree")


if __name__ == "__main__":
    main()
