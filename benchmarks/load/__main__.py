"""Drives examples/service on loopback. Exits with status 1 if a check fails."""

import argparse
import sys
from functools import partial

from benchmarks.load import collector, counts, faults, memory

SCENARIOS = {
    "counts": counts.run,
    "faults": faults.run,
    **{state: partial(collector.run, state) for state in ("down", "hanging", "slow")},
    "memory": memory.run,
    "outages": memory.run_through_outages,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"by default all: {', '.join(SCENARIOS)}")
    parser.add_argument(
        "--scale", type=float, default=1, help="below 1, times and sizes are shown but not judged"
    )
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    failed = False
    for name in options.scenarios or SCENARIOS:
        print(name, flush=True)
        for check in SCENARIOS[name](options.scale):
            verdict = "ok" if check.passed else "FAILED"
            if check.is_measured and options.scale < 1:
                verdict = "-"
            failed |= verdict == "FAILED"
            print(f"  {verdict:6}  {check.claim}: {check.figure}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
