"""Prints otelmw's overhead beside its peers', in Markdown."""

import argparse
import sys

from benchmarks.runner import SECTIONS, run
from benchmarks.tables import markdown

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)} (default: all)")
chosen = parser.parse_args().sections or SECTIONS
if unknown := [name for name in chosen if name not in SECTIONS]:
    parser.error(f"no section is named {unknown[0]}; choose from {', '.join(SECTIONS)}")
rows = []
for name in chosen:
    print(f"Measuring {name}", file=sys.stderr)
    rows += run(name)
print(markdown(rows))
