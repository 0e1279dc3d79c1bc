"""Runs a small application in a process of its own, since `setup()` changes global state."""

import os
import subprocess
import sys
from textwrap import dedent

PRELUDE = """
import logging, os, signal, sys, threading, time
from opentelemetry import trace
import otelmw
from otelmw import flush, setup, shutdown

def tool(name):
    return otelmw.Pipeline().tool(name=name)(lambda: None)
"""


def start(code, **env):
    foreign = ("OTEL_", "PROMETHEUS_")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + dedent(code)],
        env=inherited | {key: str(value) for key, value in env.items()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(child, status=0):
    try:
        stdout, stderr = child.communicate(timeout=120)
    finally:
        child.kill()
    assert child.returncode == status, stderr
    return subprocess.CompletedProcess(child.args, status, stdout, stderr)


def run(code, *, status=0, **env):
    return finish(start(code, **env), status)
