"""Measures n8n-vitals against its targets, and writes the figures into docs/performance.md.

Exits with 1 if a target is missed or a part fails.
"""

import argparse
import compileall
import sys
import time

from lab import install
from lab.bench import page
from lab.bench.figures import Size
from lab.bench.parts import ONLY_ON_REQUEST, PARTS, measure


def main() -> None:
    summaries = (f"  {name:11} {str(part.__doc__).splitlines()[0]}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="python -m lab.bench",
        description=__doc__,
        epilog="parts:\n" + "\n".join(summaries),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    usual = [name for name in PARTS if name not in ONLY_ON_REQUEST]
    parser.add_argument("--only", nargs="+", choices=PARTS, default=usual, metavar="PART")
    parser.add_argument("--n8n", choices=install.N8N_VERSIONS, default=install.DEFAULT_N8N)
    parser.add_argument("--small", action="store_true", help="try the parts at a small size; write nothing")
    options = parser.parse_args()

    # As pip does. A process that compiles its own source keeps some of that memory.
    for package in ("exporter", "dashboard", "cli"):
        compileall.compile_dir(install.ROOT / package, quiet=1)
    began, origin = time.monotonic(), page.origin(options.n8n)
    results = measure(options.only, Size(options.n8n, options.small))
    for name in options.only:
        print(f"\n{name}\n\n{page.table(results[name])}")
    if not options.small:
        page.write(results, origin)
    install.say(f"done in {(time.monotonic() - began) / 60:.1f} minutes")
    sys.exit(any(row.met is False for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
