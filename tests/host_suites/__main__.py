"""Runs hosts' own tests plain and under `instrument(Pipeline())`, and compares the results.

A test may differ only if the host's TOML file here lists it. Linux only: the tests run in a network
namespace that has nothing but loopback.
"""

import argparse
import glob
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CACHE = ROOT / ".cache" / "host-suites"
CONSTRAINTS = ROOT / "constraints.txt"
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SECRET_ACCESS_KEY": "none",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "NO_GCE_CHECK": "true",
}
ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


class Suite:
    def __init__(self, name):
        self.name, self.settings = name, tomllib.loads((HERE / f"{name}.toml").read_text())
        version = re.search(rf"(?m)^{name}==(\S+)", CONSTRAINTS.read_text())[1]
        self.release, self.folder = f"{name}=={version}", CACHE / f"{name}-{version}"
        self.python = self.folder / "venv" / "bin" / "python"

    def prepare(self):
        if not (self.folder / "source").exists():
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.check_call([*pip, "--no-binary", self.name, "-d", self.folder, self.release])
            (archive,) = self.folder.glob("*.tar.gz")
            shutil.unpack_archive(archive, self.folder)
            unpacked = self.folder / archive.name.removesuffix(".tar.gz")
            for code in self.settings["code"]:  # so that the installed release is what runs
                shutil.rmtree(unpacked / code, ignore_errors=True)
            unpacked.rename(self.folder / "source")
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.check_call([*uv, "venv", "--allow-existing", self.folder / "venv"])
        wanted = [f"{ROOT}[{self.settings['extras']}]", "pytest-timeout", *self.settings["needs"]]
        install = ["pip", "install", "--compile-bytecode", "-p", self.python, "-c", CONSTRAINTS]
        subprocess.check_call([*uv, *install, "--editable", *wanted])

    def results(self, side, tests=()):
        """The tests that pass, and how many calls otelmw has recorded."""
        source, report = self.folder / "source", self.folder / f"{side}.json"
        patterns = self.settings["tests"]
        chosen = tests or [path for each in patterns for path in glob.glob(each, root_dir=source)]
        variables = OFFLINE | self.settings.get("variables", {})
        variables |= {
            "HOME": self.folder,
            "LANG": "C.UTF-8",
            "PATH": f"{self.python.parent}:{os.defpath}:/usr/sbin:/sbin",
            "PYTHONHASHSEED": "0",
            "PYTHONPATH": HERE / "plugin",
        }
        options = "-q --tb=native --timeout=20 -o addopts= -o log_cli=false -p no:cacheprovider"
        command = [self.python, "-m", "pytest", "-p", "otelmw_side", f"--side={report}"]
        command += [*options.split(), "--continue-on-collection-errors"]
        report.unlink(missing_ok=True)
        with (self.folder / f"{side}.log").open("w") as log:
            command += [*self.settings.get("options", ()), *sorted(set(chosen))]
            subprocess.run([*ISOLATED, *command], cwd=source, env=variables, stdout=log, stderr=log)
        found = json.loads(report.read_text())
        return set(found["passed"]), found["calls"]

    def compare(self):
        """Prints the result, and returns whether it is as listed."""
        plain, _ = self.results("plain")
        wrapped, calls = self.results("wrapped")
        patterns = [test for each in self.settings.get("differs", ()) for test in each["tests"]]
        differing = {test: _matching(test, patterns) for test in sorted(plain - wrapped)}
        unlisted = [test for test, listed in differing.items() if not listed]
        stale = set(patterns).difference(*differing.values())
        print(
            f"{self.release}: {len(plain)} pass plain, and {len(differing)} of them fail wrapped,"
            f" {len(unlisted)} not listed; {calls} calls recorded; logs in {self.folder}",
            *(f"\n  not listed: {test}" for test in unlisted),
            *(f"\n  listed, but passes: {pattern}" for pattern in sorted(stale)),
            flush=True,
        )
        return calls > 0 and not unlisted and not stale


def _matching(test, patterns):
    """A pattern names a test's function, for all of its parameters."""
    function = test.partition("[")[0].rpartition("::")[2]
    return [pattern for pattern in patterns if fnmatchcase(function, pattern)]


if __name__ == "__main__":
    known = sorted(path.stem for path in HERE.glob("*.toml"))
    parser = argparse.ArgumentParser("python -m tests.host_suites", description=__doc__)
    parser.add_argument("hosts", nargs="*", help=f"by default all: {', '.join(known)}")
    suites = [Suite(name) for name in parser.parse_args().hosts or known]
    for suite in suites:
        suite.prepare()
    sys.exit(not all([suite.compare() for suite in suites]))  # noqa: C419 - each must run
