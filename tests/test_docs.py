"""The Python blocks of each page run in order, as one script."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer
from tests.support.redis_server import RedisServer

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): page.read_text(encoding="utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if blocks(text, "python")])
def test_a_pages_code_runs(page, tmp_path):
    for block in blocks(PAGES[page], "toml"):
        if named := re.match(r"# (\S+\.toml)\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
    (tmp_path / "page.py").write_text("\n".join(blocks(PAGES[page], "python")), encoding="utf-8")
    with ExitStack() as servers:
        model = servers.enter_context(ModelServer())
        environment = os.environ | {
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "test",
            "ANTHROPIC_BASE_URL": model.root,
            "ANTHROPIC_API_KEY": "test",
        }
        if "REDIS_URL" in PAGES[page]:
            environment["REDIS_URL"] = servers.enter_context(RedisServer()).url
        done = subprocess.run(
            [sys.executable, "page.py"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!\w+:)([^)#]+)", PAGES[page]):
        assert ((ROOT / page).parent / target).exists(), target
