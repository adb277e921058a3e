"""Measures n8n-vitals against its targets and prints a Markdown table. Exits 1 on any miss."""

import argparse
import os
import sys

from lab import install
from lab.bench import crowd, pages, payloads, peers, scale, soak, sqlite, throughput

PARTS = {
    "peers": peers,
    "crowd": crowd,
    "scale": scale,
    "payloads": payloads,
    "throughput": throughput,
    "pages": pages,
    "soak": soak,
    "sqlite": sqlite,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m lab.bench",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:11} {part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART")
    missed = False
    names = parser.parse_args().only
    print("| Measure | Figure | Target | Met |\n| --- | --- | --- | --- |", flush=True)
    for name in names:
        install.say(f"{name}: {PARTS[name].__doc__}")
        for row in PARTS[name].run():
            verdict = {True: "yes", False: "**no**", None: ""}[row.met]
            print(f"| {row.measure} | {row.figure} | {row.target} | {verdict} |", flush=True)
            missed |= row.met is False
        install.say(f"{name} ended with a load average of {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    sys.exit(missed)


if __name__ == "__main__":
    main()
