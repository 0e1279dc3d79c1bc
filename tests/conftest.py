import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from otelmw.testing import record

# No library under test may phone home or look for cloud credentials. Child processes inherit this.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGSMITH_TRACING="false",
    NO_GCE_CHECK="true",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """With every host imported, one full collection takes a second and would upset a deadline."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def corpus_dir():
    if not os.environ.get("OTELMW_CORPUS"):
        pytest.skip("OTELMW_CORPUS does not name the folder of public test data")
    return Path(os.environ["OTELMW_CORPUS"])


@pytest.fixture(scope="session")
def corpus(corpus_dir):
    """`corpus("name.jsonl")` gives that file's rows."""

    def rows(name):
        with (corpus_dir / name).open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return rows


@pytest.fixture
def seen():
    """Telemetry in memory; `seen.pipeline(...)` makes a pipeline that reports to it."""
    with record() as recording:
        yield recording
