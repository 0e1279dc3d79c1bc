"""Runs each section in a process of its own, since hosts and peers keep global state."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.environments import ROOT, python_for
from benchmarks.tables import Row

SECTIONS = (
    *("decorators", "agent_framework", "pydantic_ai", "langchain", "openai", "anthropic"),
    *("adk", "strands", "openai_agents", "mcp", "multiprocess", "imports"),
    *("hooks", "parts", "stores", "scaling"),
)
_OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "NO_GCE_CHECK": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "TRACELOOP_TELEMETRY": "false",
}
# Peers that capture content by default would do more than otelmw does.
_NO_CONTENT = {
    "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": "false",
    "TRACELOOP_TRACE_CONTENT": "false",
}


def run(section: str, *, check: bool = False) -> list[Row]:
    """With `check`, only see that otelmw's cases run and record their spans."""
    python = sys.executable if check else python_for(section)
    command = [python, "-m", "benchmarks.section", section, *["--check"] * check]
    # No key, endpoint or setting of the caller's reaches a host or a peer.
    variables = {"PATH": os.environ["PATH"], **_OFFLINE, **_NO_CONTENT}
    with tempfile.TemporaryDirectory() as folder:
        if section == "multiprocess":
            variables["PROMETHEUS_MULTIPROC_DIR"] = folder
        printed = subprocess.check_output(command, cwd=ROOT, env=variables)
    return [Row(*each) for each in json.loads(printed)]
