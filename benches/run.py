#!/usr/bin/env python3
"""Benchmarks ucp beside its peers. docs/performance.md has the method, and the figures."""

import argparse
import functools
import os
import subprocess
from collections.abc import Callable, Iterator

import compare
import features
import interfaces
import scale
from rig import ROOT, Rig

BENCHMARKS: list[Callable[[Rig], Iterator[str]]] = [
    compare.nginx,
    compare.variants,
    compare.kubernetes,
    features.admission,
    interfaces.interfaces,
    scale.idle,
    scale.asynchronous_writes,
    scale.contention,
    scale.replicas,
    scale.watchers,
    scale.group_deletion,
    scale.stacks,
    scale.terraform,
    scale.open_operations,
    scale.million,
]


def main() -> None:
    known = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; by default, all")
    parser.add_argument("--database", choices=["sqlite", "postgres"], action="append", help="by default, both")
    parser.add_argument("--peer", metavar="URL", help="another UCP on this machine to compare with, path base included")
    parser.add_argument("--binary", help="the ucp to measure; by default, a release build of this checkout")
    parser.add_argument("--seconds", type=int, default=3, help="of each round of load")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    chosen = {name: known[name] for name in options.names or ([] if options.peer else known)}
    if options.peer:
        chosen["peer"] = functools.partial(compare.other_ucp, url=options.peer)
    if not options.binary:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    binary = os.path.abspath(options.binary or ROOT / "target/release/ucp")
    os.sched_setaffinity(0, {1})
    for database in options.database or ["sqlite", "postgres"]:
        for name, benchmark in chosen.items():
            with Rig(binary, database == "postgres", options.seconds) as rig:
                for line in benchmark(rig):
                    print(f"{database:8} {name:15} {line}", flush=True)


if __name__ == "__main__":
    main()
