import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer

EXAMPLES = [
    path
    for name in os.environ.get("OTELMW_HOSTS", "*").split(",")
    for path in sorted((Path(__file__).parents[2] / "examples" / "hosts").glob(f"{name}_agent.py"))
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs_and_prints_its_trace(example, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with ModelServer() as server:
        model = {"OPENAI_BASE_URL": server.url, "ANTHROPIC_BASE_URL": server.root}
        keys = {"OPENAI_API_KEY": "test", "ANTHROPIC_API_KEY": "test"}
        done = subprocess.run(
            [sys.executable, example],
            env=inherited | model | keys,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert done.returncode == 0, done.stderr
    assert re.search("invoke_agent|execute_tool|chat ", done.stderr), done.stderr
    assert "Traceback" not in done.stderr
