"""The same questions through each interface, for a team's usual size and for ten times that."""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from rig import ROOT, VERSION, Rig, Server, timed

SIZES = (2_000, 20_000)
SUBSCRIPTION = "/subscriptions/team"
GROUP = SUBSCRIPTION + "/resourceGroups/shop"
POLICY = GROUP + "/providers/System.Authorization/policies/owned"
TYPES = ["sites", "queues", "databases"]
# What each question is over HTTP, on the command line, for az, and in the console, with the words that end the wait.
QUESTIONS = {
    "list": ("/resources?$top=1000", "resource list", "resource list -g shop", ("groups", "Total: ")),
    "count by tag": ("/resources/counts?by=tag:team", "resource count --by tag:team", "", ("overview", "By type")),
    "activity": ("/activity?$top=1000", "activity --since 1h", "", ("activity", "changes so far")),
    "references": ("/references?$top=1000", "resource graph", "", ("references", "references so far")),
    "violations": (POLICY.removeprefix(GROUP) + "/violations?$top=1000", "policy violations owned", "", None),
    "deletion's preview": ("?cascade=true&dryRun=true", "group delete shop --dry-run", "", ("deletion", "would be")),
}


def fill(rig: Rig, ucp: Server, size: int) -> None:
    """Resources of three types, with tags of many values. Each uses an earlier one, and a tenth have no owner."""
    ucp.register("Acme.Kinds", None, TYPES)
    for scope in (SUBSCRIPTION, GROUP):
        assert ucp.call("PUT", scope, {})[0] in (200, 201)

    def resource(number: str) -> str:
        names = ",".join(f'"{name}"' for name in TYPES)
        return f'"{GROUP}/providers/Acme.Kinds/" .. ({{{names}}})[{number} % 3 + 1] .. "/r" .. {number}'

    tags = """'{"team":"t' .. n % 37 .. '","' .. (n % 10 == 0 and "note" or "owner") .. '":"' .. name .. '"}'"""
    body = f"""'{{"tags":' .. {tags} .. ',"properties":{{"uses":"' .. {resource("math.floor(n / 4)")} .. '"}}}}'"""
    rig.load(ucp, f'{resource("n")} .. "{VERSION}"', "PUT", body, count=size)
    ucp.put(POLICY, {"rule": "'owner' in resource.tags", "effect": "Audit"})


def over_http(ucp: Server, target: str | None) -> None:
    while target:
        status, page, _ = ucp.call("DELETE" if "dryRun" in target else "GET", target)
        assert status == 200, (target, page)
        target = page.get("nextLink")


def shell_of(rig: Rig, ucp: Server) -> Callable[[str], str]:
    """Runs a command line in which `ucp` and `az` are signed in, and can reach no other host."""
    tools = os.environ["UCP_TOOLS"]
    settings = {"HOME": str(rig.folder), "PATH": f"{tools}/az/bin:{os.environ['PATH']}", "UCP_TOKEN": ucp.token}
    settings |= {"https_proxy": rig.provider.url, "no_proxy": "127.0.0.1", "UCP_URL": ucp.url}
    start = f'ucp() {{ {shlex.quote(rig.binary)} "$@"; }}; set -e'
    variables = rig.run("bash", "-c", f"{start}; ucp env", **settings)

    def run(line: str) -> str:
        return rig.run("bash", "-c", f"{start}\n{variables}\n{line}", **settings)

    # Unless it has a note of its newest version, az asks Microsoft for one.
    version = run("python -c 'import azure.cli.core as az; print(az.__version__)'").strip()
    (rig.folder / ".azure").mkdir(exist_ok=True)
    (rig.folder / ".azure/versionCheck.json").write_text(json.dumps({"versions": {"core": {"local": version}}}))
    cloud = "ucp" + ucp.url.rsplit(":", 1)[1]
    run(f'az cloud register --name {cloud} --endpoint-resource-manager "$UCP_URL"; az cloud set --name {cloud}')
    run('az login --service-principal --tenant adfs --username admin --password "$UCP_TOKEN"')
    return run


def in_console(link: str, view: str, words: str) -> float:
    script = Path(ROOT, "benches/console.mjs")
    route = f"#/local/{view}/shop?subscription=team"
    return float(subprocess.run(["node", script, link, route, words], check=True, capture_output=True).stdout)


def at_size(rig: Rig, size: int) -> Iterator[str]:
    ucp = rig.serve(rig.database(), "--tls-self-signed")
    fill(rig, ucp, size)
    shell = shell_of(rig, ucp)
    for name, (target, command, azure, console) in QUESTIONS.items():
        scope = "" if "shop" in command else "-g shop"
        seconds = {
            "HTTP": timed(lambda: over_http(ucp, GROUP + target)),  # noqa: B023
            "ucp": timed(lambda: shell(f"ucp {command} {scope} --subscription team")),  # noqa: B023
        }
        if azure:
            seconds["az"] = timed(lambda: shell(f"az {azure}"))  # noqa: B023
        if console:
            seconds["console"] = in_console(shell("ucp console --no-open").strip(), *console)
        yield f"{size:,} resources, {name}: " + ", ".join(f"{way} {taken:.2f} s" for way, taken in seconds.items())


def interfaces(rig: Rig) -> Iterator[str]:
    for size in SIZES:
        yield from at_size(rig, size)
