"""The hooks, and what each host declares of them."""

# ruff: noqa: F401, F811 - fixtures are imported
import ast
import copy
import importlib
import inspect
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from langchain_core.tools import BaseTool
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai import Agent

import otelmw
from otelmw.adapters.base.hosts import HOSTS
from otelmw.adapters.base.patching import hooks_on
from otelmw.policies import Admit, Authorize
from tests.support.clients import HELLO, server

ADAPTERS = Path(otelmw.__file__).with_name("adapters")
PACKAGES = [path.name for path in ADAPTERS.iterdir() if (path / "__init__.py").exists()]
PACKAGES.remove("base")
# The libraries in whose source each package's private names must be found.
LIBRARIES = {host.key: [host.package] for host in HOSTS}
LIBRARIES |= {"stainless": ["openai"], "langchain": ["langgraph", "langchain_core"]}


def sources(package):
    return [path.read_text(encoding="utf-8") for path in (ADAPTERS / package).glob("*.py")]


def declared(package):
    names = importlib.import_module(f"otelmw.adapters.{package}").PRIVATE_NAMES
    return {name for listed in names for name in listed.split()}


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.key)
def test_each_entry_point_has_its_hook_and_its_guard(host):
    otelmw.Pipeline()
    for point in host.declared.ENTRY_POINTS:
        module, holder, name = re.split(r"[:.](?=\w+\.\w+$|\w+$)", point.target)
        kind = getattr(importlib.import_module(module), holder)
        assert point.hooked_on == "subclasses" or list(hooks_on(kind, name)), point.target
        assert callable(host.guard(point))
    assert host.fault is None


@pytest.mark.parametrize("package", PACKAGES)
def test_each_private_name_that_is_used_is_declared(package):
    nodes = [node for text in sources(package) for node in ast.walk(ast.parse(text))]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.name for node in nodes if isinstance(node, ast.alias)}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            used.update(node.module.split("."))
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.:]+", str(node.value)):
            used.update(re.split("[.:]", str(node.value)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            own.add(node.attr)
    private = {name for name in used - own if re.fullmatch(r"_(?!otelmw)[a-zA-Z]\w*", name)}
    assert private - declared(package) - declared("stainless") == set()


@pytest.mark.parametrize("package", PACKAGES)
def test_each_declared_name_is_used_and_is_in_the_hosts_source(package):
    folders = [importlib.import_module(name).__path__[0] for name in LIBRARIES[package]]
    missing = declared(package)
    assert {name for name in missing if "".join(sources(package)).count(name) < 2} == set()
    for path in (path for folder in folders for path in Path(folder).rglob("*.py")):
        text = f"{path} {path.read_text(encoding='utf-8')}"
        if not (missing := {name for name in missing if name not in text}):
            break
    assert missing == set()


@pytest.mark.parametrize("package", PACKAGES)
def test_only_the_base_touches_the_engines_state(package):
    assert "_engine" not in "".join(sources(package))


def test_the_docs_name_all_that_is_public_in_a_context():
    page = (Path(__file__).parents[2] / "docs" / "middleware.md").read_text(encoding="utf-8")
    contexts = []

    @otelmw.Pipeline().agent
    def finance():
        for decorate in (otelmw.Pipeline().model, otelmw.Pipeline().tool):
            decorate(lambda: contexts.append(otelmw.current()))()
        contexts.append(otelmw.current())

    finance()
    kinds = [otelmw.ModelContext, otelmw.ToolContext, otelmw.AgentContext]
    assert list(map(type, contexts)) == kinds
    public = {name for ctx in contexts for name in dir(ctx) if not name.startswith("_")}
    assert {name for name in public if not re.search(rf"[`.]{name}\b", page)} == set()


def test_a_hooked_method_is_still_a_method(server):
    otelmw.Pipeline()
    agent = Agent()
    assert agent.run == agent.run and inspect.iscoroutinefunction(agent.run)
    assert "user_prompt" in inspect.signature(agent.run).parameters
    assert copy.copy(agent.run) == agent.run
    assert pickle.loads(pickle.dumps(Approver().invoke)).__self__.name == "approver"


class Approver(BaseTool):
    name: str = "approver"
    description: str = "Approves."

    def invoke(self, input, config=None, **options):
        return "approved"

    def _run(self): ...


def test_a_subclass_that_overrides_an_entry_point_is_guarded(seen):
    class Own(Agent):
        async def run(self, *args, **options):
            return "ran"

    pipeline = seen.pipeline(
        Admit(lambda ctx: ctx.name == "finance"), Authorize(roles={"a": ["b"]})
    )
    for inner in (lambda: Own(name="own").run_sync("Go."), lambda: Approver().invoke({})):
        with otelmw.request_context(user="u1"), pytest.raises(otelmw.Denied):
            pipeline.agent(inner, name="finance")()
    assert [each for each in seen.outcomes() if each[0] != "finance"] == [
        ("own", "denied"),
        ("approver", "denied"),
    ]


def test_an_override_that_calls_super_is_one_call(seen, server):
    class Own(openai.OpenAI):
        def request(self, *args, **options):
            return super().request(*args, **options)

    client = seen.pipeline().wrap(Own(base_url=server.url, api_key="test"))
    client.chat.completions.create(model="gpt-4o", messages=HELLO)
    assert seen.outcomes() == [("gpt-4o", "ok")]


def test_a_graphs_node_that_uses_a_pool_is_guarded(seen):

    def node(state):
        with ThreadPoolExecutor() as pool:
            pool.submit(Approver().invoke, {}).result()

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    with pytest.raises(otelmw.Denied):
        seen.pipeline(Authorize(roles={"a": ["b"]})).wrap(graph).invoke({"messages": []})
    assert seen.outcomes("tool") == [("approver", "denied")]


BROKEN = """
import openai, otelmw
from otelmw.adapters.base.hosts import HOSTS
from otelmw.policies import Redact
{}
client = openai.OpenAI(base_url="{}", api_key="test")
def ask(): client.chat.completions.create(model="gpt-4o", messages=[])
otelmw.Pipeline().agent(ask)()
for refused in (otelmw.Pipeline(Redact()).agent(ask), lambda: otelmw.Pipeline().wrap(client)):
    try:
        refused()
    except (otelmw.Denied, otelmw.UnsupportedError) as error:
        print(type(error).__name__, str(error).splitlines()[0])
"""


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("HOSTS[0].installed = '99.0'", "openai 99.0 cannot be hooked: it is not a supported"),
        ("del openai.AzureOpenAI._configure_realtime", "it lacks openai:AzureOpenAI"),
    ],
)
def test_a_host_that_cannot_be_hooked_runs_when_observed_and_is_refused_under_a_policy(
    server, damage, cause
):
    program = BROKEN.format(damage, server.url)
    denied, unsupported = subprocess.check_output(
        [sys.executable, "-c", program], text=True
    ).splitlines()
    assert denied.startswith("Denied") and cause in denied
    assert unsupported.startswith("UnsupportedError") and cause in unsupported
    assert len(server.requests) == 1
