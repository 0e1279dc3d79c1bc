"""What importing and installing the package does, and does not do."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_core_imports_only_the_standard_library():
    imported = set()
    for module in (ROOT / "otelmw/core").glob("*.py"):
        for node in ast.walk(ast.parse(module.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    outside = {name for name in imported if name.split(".")[0] not in sys.stdlib_module_names}
    assert outside and all(name.startswith("otelmw.core") for name in outside)


def test_import_and_a_first_pipeline_load_nothing_heavy_and_start_nothing():
    program = """
import sys, threading
import otelmw, otelmw.policies
from opentelemetry import trace

otelmw.Pipeline()
heavy = {"anthropic", "cel", "genai_prices", "grpc", "jsonschema_rs", "limits", "openai",
         "pydantic", "re2", "redis"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
assert threading.active_count() == 1
assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_hosts_range_is_its_extras_and_its_floor_is_tested():
    from otelmw.adapters.base.hosts import HOSTS

    root = Path(__file__).parents[1]
    declared = (root / "pyproject.toml").read_text()
    pinned = "\n" + "".join(path.read_text() for path in root.glob("tests/matrix/oldest-*.txt"))
    for host in HOSTS:
        assert f'"{host.versions}"' in declared
        assert re.search(rf"\n{host.distribution}=={re.escape(host.oldest)}(\.0)?\n", pinned)
