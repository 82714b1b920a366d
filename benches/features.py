"""What rules cost a write, and how long an admin's questions take."""

import statistics
from collections.abc import Iterator
from urllib.parse import quote

from compare import ratio
from rig import GROUP, PLANE, VERSION, WIDGETS, Rig, Server, timed

RULES = "/providers/System.Authorization"


def add_policies(rig: Rig, ucp: Server, scope: str, count: int) -> None:
    """`scope` is a Lua expression."""
    policy = """'{"properties":{"rule":"resource.tags.env != \\\\"x' .. n .. '\\\\"","message":"No."}}'"""
    rig.load(ucp, f'{scope} .. "{RULES}/policies/p" .. n', "PUT", policy, connections=1 + count // 200, count=count)


def admission(rig: Rig) -> Iterator[str]:
    plain, ruled, crowded = rig.ucp(), rig.ucp(), rig.ucp()
    fields = {f"field{number}": number for number in range(30)}
    schema = {"type": "object", "properties": {name: {"type": "integer", "minimum": 0} for name in fields}}
    ruled.register("Acme.Shop", rig.provider.url, ["widgets"], schema)
    add_policies(rig, ruled, f'"{GROUP}"', 10)
    ruled.put(f"{GROUP}{RULES}/quotas/most", {"limit": 10**8})
    other_group = f'"{PLANE}/resourcegroups/other" .. (n % 1000)'
    rig.load(crowded, other_group, "PUT", "'{}'", count=1128)
    add_policies(rig, crowded, other_group, 10_000)
    properties = ",".join(f'"{name}":{value}' for name, value in fields.items())
    body = f"""'{{"location":"global","tags":{{"env":"prod","team":"a"}},"properties":{{{properties}}}}}'"""

    def writes(server: Server) -> float:
        return rig.load(server, f'"{WIDGETS}/" .. name .. "{VERSION}"', "PUT", body).rate

    yield ratio("30 fields, 10 policies and a quota", lambda: writes(ruled), "no rules", lambda: writes(plain))
    yield ratio("10,000 policies elsewhere", lambda: writes(crowded), "no rules", lambda: writes(plain))


def quota_cost(rig: Rig, ucp: Server) -> Iterator[str]:
    quota = f"{PLANE}{RULES}/quotas/most"

    def with_quota() -> float:
        ucp.put(quota, {"limit": 10**8})
        rate = rig.creates(ucp).rate
        ucp.call("DELETE", quota)
        return rate

    yield ratio("writes with a quota on the plane", with_quota, "none", lambda: rig.creates(ucp).rate)


def questions(rig: Rig, ucp: Server) -> Iterator[str]:
    def seconds(target: str) -> float:
        def ask() -> None:
            status, body, _ = ucp.call("GET", target)
            assert status == 200, (target, body)

        return statistics.median(timed(ask) for _ in range(5))

    page = seconds(PLANE + "/resources")
    some = ucp.call("GET", PLANE + "/resources")[1]["value"][0]["id"]
    part_of_name = quote("substringof('no-such', name)")
    asked = {
        "activity": "/activity",
        "activity until a time": "/activity?until=2026-01-01T00:00:00Z",
        "activity by a principal who did nothing": "/activity?principal=token:idle",
        "references": f"/references?resourceId={quote(some)}",
        **{
            f"counts by {by}": f"/resources/counts?by={by}" for by in ("type", "state", "group", "location", "tag:team")
        },
        "count of a part of a name": f"/resources/counts?by=type&$filter={part_of_name}",
    }
    for name, target in asked.items():
        taken = seconds(PLANE + target)
        yield f"{name}: {1e3 * taken:,.1f} ms, {taken / page:.3g}x a page"
    search = timed(lambda: rig.cli(ucp, "resource", "list", "--all", "--filter", "substringof('no-such', name)"))
    yield f"ucp resource list, for a part of a name: {search:.1f} s"
