"""Personal data stays from the provider, and no tool acts on what stands in for it."""

import json
import re

from otelmw.policies import Pseudonymize, Redact
from tests.conformance.driver import Turn
from tests.conformance.harness import STREAMED, check
from tests.support.model_server import call, say

ADDRESS = "bob@example.com"
ASK = f"Write to {ADDRESS}."


class Post:
    def __init__(self):
        self.ran = ran = []

        def send_email(to: str) -> str:
            """Send an email."""
            ran.append(("send_email", to))
            return f"Sent to {to}."

        def search(query: str) -> str:
            """Search the web."""
            ran.append(("search", query))
            return "Nothing."

        self.tools = [send_email, search]


def placeholder_in(body):
    return re.search(r"\[EMAIL_\w+\]", json.dumps(body))[0]


def then_answer(*calls):
    """A model that makes these calls with the placeholder that it was sent, and then quotes it."""

    def reply(body):
        to = placeholder_in(body)
        if body["messages"][-1]["role"] == "user" and calls:
            return call(*((name, {key: to}) for name, key in calls))
        return say(chunks=["I have ", "told ", *re.findall(".{1,5}", f"{to}, as asked.")])

    return reply


@check("`Pseudonymize`")
async def test_pseudonymize(host, seen):
    post, host.server.script = Post(), then_answer(("send_email", "to"), ("search", "query"))
    answer = await host.ask(host.guarded(post.tools, Pseudonymize(restore=["send_*"])), ASK)
    assert answer == f"I have told {ADDRESS}, as asked."
    assert post.ran == [("send_email", ADDRESS)]
    assert host.ends("tool") == [("search", "denied", "sensitive_data"), ("send_email", "ok", None)]
    assert ADDRESS not in json.dumps(host.requests) + seen.exported()
    assert f"Sent to {placeholder_in(host.requests[0])}." in host.told()[0]


@check("`Pseudonymize`", modes=STREAMED)
async def test_pseudonymize_streams(host):
    host.server.script = then_answer()
    chunks = await host.read(host.guarded([], Pseudonymize()), Turn(ASK, {}))
    assert "".join(chunks) == f"I have told {ADDRESS}, as asked."
    assert chunks[:3] == ["I have ", "told ", ADDRESS]


@check("No tool runs on a mask", tool_layer=True, cases=("default", "results"))
async def test_no_masks(host, case):
    post = Post()
    host.script(call(("send_email", {"to": "[EMAIL]"}), ("search", {"query": ADDRESS})), say("No."))
    await host.ask(host.guarded(post.tools, Redact() if case == "default" else Redact(on=case)))
    assert ("send_email", "denied", "sensitive_data") in host.ends("tool")
    assert post.ran == ([] if case == "default" else [("search", ADDRESS)])


class Frame:
    """Its data is out of sight of its attributes, as a data frame's is."""

    def __repr__(self):
        return f"id  email\n 1  {ADDRESS}"


@check("What a model reads of any object is masked", needs="local_tools", once=True)
async def test_any_object(host):
    def customers():
        """List the customers."""
        return Frame()

    host.script(call(("customers", {})), say("One."))
    await host.ask(host.guarded([customers], Redact(on="results")))
    assert "[EMAIL]" in host.told()[0] and ADDRESS not in json.dumps(host.requests)
