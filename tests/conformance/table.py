"""Writes the support table in docs/hosts.md from JUnit reports that together hold the whole suite.

pytest tests/conformance --junitxml=report.xml
python -m tests.conformance.table report.xml [--check]
"""

import argparse
import difflib
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

PAGE = Path(__file__).parents[2] / "docs" / "hosts.md"
_GENERATED = re.compile(r"(?<=<!-- support table -->\n).*(?=<!-- end of support table -->)", re.S)


def read_results(reports):
    """Each check's properties, with `status`: passed, gap, absent, failed or skipped."""
    results = []
    for case in (case for each in reports for case in ElementTree.parse(each).iter("testcase")):
        result = {each.get("name"): each.get("value") for each in case.iter("property")}
        if "check" not in result:
            continue
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            result["status"] = "failed"
        elif skipped is None:
            result["status"] = "passed"
        elif skipped.get("type") == "pytest.xfail":
            result |= {"status": "gap", "cause": skipped.get("message")}
        else:
            result["status"] = "absent" if result["lacked"] else "skipped"
        results.append(result)
    return sorted(
        results, key=lambda each: (each["order"], each["host"], each["mode"], each["case"])
    )


def render(results):
    hosts = sorted(_grouped(results, "host").items())
    causes = {}
    lines = [_row("Host", "Tested with", "Modes", "Checks passed"), _row(*["---"] * 4)]
    for host, own in hosts:
        modes = ", ".join(sorted(_grouped(own, "mode")))
        ran = [each["status"] for each in own if each["status"] != "absent"]
        lines.append(_row(host, own[0]["versions"], modes, f"{ran.count('passed')} of {len(ran)}"))
    lines += ["", _row("Check", *dict(hosts)), _row(*["---"] * (len(hosts) + 1))]
    for title, own in _grouped(results, "check").items():
        by_host = _grouped(own, "host")
        lines.append(_row(title, *(_cell(by_host.get(host, []), causes) for host, _ in hosts)))
    if causes:
        lines += ["", *(f"{n}. {host}: {cause}" for (host, cause), n in causes.items())]
    return "\n".join(["", *lines, "", ""])


def _cell(results, causes):
    statuses = {each["status"] for each in results}
    gaps = [(each["host"], each["cause"]) for each in results if each["status"] == "gap"]
    if not gaps:
        return "yes" if "passed" in statuses else "n/a"
    numbers = sorted({causes.setdefault(gap, len(causes) + 1) for gap in gaps})
    return f"{'partly' if 'passed' in statuses else 'no'} ({', '.join(map(str, numbers))})"


def _grouped(results, key):
    groups = {}
    for result in results:
        groups.setdefault(result[key], []).append(result)
    return groups


def _row(*cells):
    return f"| {' | '.join(cells)} |"


def main(arguments=None, page=PAGE):
    """Returns what is wrong, if anything is."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", help="pytest's JUnit XML files")
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    options = parser.parse_args(arguments)
    results = read_results(options.reports)
    if not results:
        return f"there are no conformance checks in {', '.join(options.reports)}"
    unsettled = [each for each in results if each["status"] in ("failed", "skipped")]
    if unsettled:
        return "\n".join("{host}, {mode}: {status}: {check}".format(**each) for each in unsettled)
    old = page.read_text(encoding="utf-8")
    new = _GENERATED.sub(lambda _: render(results), old)
    if not options.check:
        page.write_text(new, encoding="utf-8")
    elif new != old:
        changes = difflib.unified_diff(old.splitlines(True), new.splitlines(True), n=0)
        return f"{page.name} is out of date; run this without --check\n{''.join(changes)}"
    return None


if __name__ == "__main__":
    sys.exit(main())
