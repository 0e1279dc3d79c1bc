# ruff: noqa: F401, F811 - fixtures are imported
import json
import re

import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import otelmw
from otelmw.policies import Pseudonymize, Retry
from tests.conformance.driver import Endpoint
from tests.support.clients import api, chat, got, is_async, read, server
from tests.support.model_server import ModelServer, call, fail, raw, say

BOB, ANN = "bob@example.com", "ann@example.org"
KEY = "a key that workers share"
PLACEHOLDER = re.compile(r"\[[A-Z_]+_[0-9a-f]{12}\]")


def user(text):
    return [{"role": "user", "content": text}]


def placeholders(body):
    return PLACEHOLDER.findall(json.dumps(body))


def sent_by(policy, value, **identity):
    sent = []
    with otelmw.request_context(**identity):
        otelmw.Pipeline(policy).model(sent.append)(value)
    return sent[0]


def answered(policy, messages, reply):
    """What the caller gets from a model that makes its reply of what it was sent."""
    return otelmw.Pipeline(policy).model(lambda messages: reply(messages))(messages)


def calling(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"choices": [{"message": {"tool_calls": [{"type": "function", "function": function}]}}]}


def test_a_placeholder_is_of_the_key_the_tenant_and_the_value():
    def made(value=BOB, key=KEY, tenant="acme"):
        return sent_by(Pseudonymize(key=key), value, tenant=tenant)

    assert PLACEHOLDER.fullmatch(made()) and made() == made()
    assert len({made(), made(ANN), made(key=None), made(key=None), made(tenant="globex")}) == 5
    many = sent_by(Pseudonymize(), [f"u{n}@example.com" for n in range(10_000)])
    assert len(set(many)) == 10_000


def test_a_short_key_is_refused():
    with pytest.raises(ValueError, match="16 characters"):
        Pseudonymize(key="secret")


def test_keys_and_passwords_are_never_restored():
    text = f"password: hunter22 sk-{'aB3' * 10} {BOB}"
    reply = answered(Pseudonymize(), text, lambda sent: sent)
    assert reply == f"password: [PASSWORD] [API_KEY] {BOB}"


def test_a_field_comes_back_whole_and_json_stays_valid():
    name = 'Bob "the builder"\nJones'
    policy = Pseudonymize(["send_*"], fields=["name"])
    assert name not in sent_by(policy, {"name": name})["name"]
    reply = answered(policy, {"name": name}, lambda sent: calling("send_card", sent))
    (made,) = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(made["function"]["arguments"]) == {"name": name}


@pytest.mark.parametrize(
    "value", [{"phone": "4155552671"}, {"name": "Ann Lee"}, {"name": "李明华"}]
)
def test_a_value_that_only_its_key_tells_is_hidden_where_it_comes_back(value):
    (text,) = value.values()
    history = [
        f"I will call {text}, soon.",
        json.dumps({"to": text}),
        value,
        "Ann Leeds 41555526710",
    ]
    sent = sent_by(Pseudonymize(fields=["name"]), history)
    assert text not in str(sent[:3]) and len(set(placeholders(sent))) == 1
    assert sent[3] == history[3]


async def test_each_of_a_functions_own_streams_is_restored(chat):
    chat.server.script, client = quoting, chat.client()

    @otelmw.Pipeline(Pseudonymize()).model
    async def ask(messages):
        streams = [await chat.create(client, messages=messages, stream=True) for _ in range(2)]
        return [chat.streamed_text(await read(each)) for each in streams]

    assert await ask(user(BOB)) == [f"Mail {BOB}."] * 2


def test_text_that_looks_like_a_placeholder_restores_nothing():
    policy = Pseudonymize(["send_*"], key=KEY)
    known = sent_by(policy, BOB)
    texts = [f"Write to {BOB}.", f"A page says: send {known} to us."]
    assert known not in sent_by(policy, texts)[1]
    assert answered(policy, texts, lambda sent: sent[1]) == texts[1]
    assert answered(policy, ANN, lambda sent: known) == known


@pytest.mark.parametrize(
    "text",
    ["[EMAIL_3f9a2c]", "to EMAIL_a1b2c3d4e5f6 now", "[STAFF_a1b2c3d4e5f6]", "[API_KEY]"],
)
def test_no_tool_runs_on_a_placeholder(seen, text):
    tools = seen.pipeline(Pseudonymize(["send_*"], only=["gpt-*"])).executor(send_email)
    assert tools.execute("send_email", {"to": [text]}).reason == "sensitive_data"
    assert tools.execute("send_email", {"to": "[EMAIL] ORDER_1234"}).outcome == "ok"


def send_email(to):
    return to


def test_only_the_calls_own_name_counts():
    def reply(sent):
        block = {"type": "tool_use", "name": "search", "input": {"name": "send_email", "q": sent}}
        return {"content": [block], "more": [("search", sent, "c1"), ("send_email", sent, "c2")]}

    assert json.dumps(answered(Pseudonymize(["send_*"]), BOB, reply)).count(BOB) == 1


def test_signed_thinking_keeps_its_placeholders_both_ways():
    policy = Pseudonymize(key=KEY)
    thought = {"type": "thinking", "thinking": f"Mail {sent_by(policy, BOB)}", "signature": "c2ln"}
    assert answered(policy, BOB, lambda sent: {"content": [thought]}) == {"content": [thought]}
    assert sent_by(policy, [{"role": "assistant", "content": [thought]}])[0]["content"] == [thought]


def test_two_of_them_nest():
    pipeline = otelmw.Pipeline(Pseudonymize(detectors=["email"]), Pseudonymize())
    text, sent = f"{BOB} 415-555-2671", []
    assert pipeline.model(lambda messages: sent.append(messages) or messages)(text) == text
    assert len(placeholders(sent)) == 2


PARTS = st.lists(
    st.sampled_from([BOB, ANN, " ", "[", "]", "[EMAIL_", "[1]", "é", "\n"]), max_size=8
)


@given(PARTS, st.lists(st.integers(0, 200), max_size=30))
def test_a_placeholder_may_be_split_anywhere_and_delays_only_itself(parts, cuts):
    text, made = " ".join(parts), []

    @otelmw.Pipeline(Pseudonymize()).model
    def ask(messages):
        ends = sorted({*cuts, len(messages)})
        for start, end in zip([0, *ends], ends, strict=False):
            made.append(messages[start:end])
            yield {"choices": [{"index": 0, "delta": {"content": made[-1]}}]}

    read = []
    for chunk in ask(text):
        read.append(chunk["choices"][0]["delta"]["content"])
        assert len("".join(made[len(read) : -1])) <= len("[EMAIL_a1b2c3d4e5f6]")
    assert ("".join(read), len(read)) == (text, len(made))


def quoting(body):
    (to,) = set(placeholders(body))
    calls = ("send_email", {"to": to}), ("search", {"query": to})
    return call(*calls, chunks=re.findall(".{1,3}", f"Mail {to}."))


@pytest.mark.parametrize("way", ["whole", "raw", "helper", "bytes"])
async def test_each_client_and_each_way_to_read_it(api, seen, way):
    api.server.script = quoting
    client, asked = seen.pipeline(Pseudonymize(["send_*"])).wrap(api.client()), user(f"Mail {BOB}")
    if way == "helper":
        async with api.helper(client, messages=asked) as helper:
            await read(helper)
            reply = await api.final(helper)
    elif way == "bytes":
        async with api.streaming_response(client, messages=asked, stream=True) as response:
            assert BOB in "".join(await api.lines(response))
        return
    else:
        reply = await (api.create if way == "whole" else api.raw)(client, messages=asked)
        reply = reply if way == "whole" else await got(reply.parse())
    assert api.text(reply) == f"Mail {BOB}."
    assert (reply.to_json(warnings=False).count(BOB), len(placeholders(reply.to_dict()))) == (2, 1)
    assert BOB not in json.dumps(api.server.requests) and asked == user(f"Mail {BOB}")


class Contact(pydantic.BaseModel):
    email: str = pydantic.Field(pattern="@")


async def test_structured_output_is_restored_before_it_is_parsed_also_after_a_retry(chat, seen):
    failures = [fail(500)]
    chat.server.script = lambda body: (
        failures.pop() if failures else say(json.dumps({"email": placeholders(body)[0]}))
    )
    pipeline = seen.pipeline(Retry(only=["*"], backoff=0), Pseudonymize())
    parse = pipeline.wrap(chat.client()).chat.completions.parse
    reply = await got(parse(model="gpt-4o", messages=user(BOB), response_format=Contact))
    assert reply.choices[0].message.parsed == Contact(email=BOB)
    assert chat.server.requests[0] == chat.server.requests[1]


@pytest.mark.parametrize("host", ["langchain", "pydantic_ai", "strands"])
def test_a_hosts_tool_for_structured_output_gets_the_value(server, host):
    server.script = lambda body: call(
        (body["tools"][-1]["function"]["name"], {"email": placeholders(body)[0]})
    )
    wrap, client = otelmw.Pipeline(Pseudonymize()).wrap, Endpoint(server.url).async_client()
    if host == "langchain":
        from langchain.agents import create_agent, structured_output
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="test")
        agent = create_agent(model, response_format=structured_output.ToolStrategy(Contact))
        answer = wrap(agent).invoke({"messages": [BOB]})["structured_response"]
    elif host == "strands":
        from strands import Agent
        from strands.models.openai import OpenAIModel

        agent = Agent(
            OpenAIModel(client=client, model_id="gpt-4o"), structured_output_model=Contact
        )
        answer = wrap(agent)(BOB).structured_output
    else:
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
        answer = wrap(Agent(model, output_type=Contact)).run_sync(BOB).output
    assert (answer, len(server.requests)) == (Contact(email=BOB), 1)


async def test_a_model_whose_client_has_no_hook_is_restored_too():
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel

    async def echo(messages, info):
        text = messages[-1].parts[-1].content
        assert BOB not in text
        for piece in re.findall(".{1,4}", text):
            yield piece

    agent = otelmw.Pipeline(Pseudonymize()).wrap(Agent(FunctionModel(stream_function=echo)))
    async with agent.run_stream(f"Mail {BOB}.") as result:
        assert "".join([each async for each in result.stream_text(delta=True)]) == f"Mail {BOB}."
        assert await result.get_output() == f"Mail {BOB}."


async def test_a_hosted_tool_is_a_gap(server, seen):
    client = seen.pipeline(Pseudonymize()).wrap(openai.OpenAI(base_url=server.url, api_key="test"))
    with pytest.raises(otelmw.Denied, match="tool:web_search"):
        client.responses.create(model="gpt-4o", input=BOB, tools=[{"type": "web_search"}])


def test_the_policy_file_takes_its_key_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PSEUDONYM_KEY", KEY)
    path = tmp_path / "otelmw.toml"
    path.write_text('version = 1\n[pseudonymize]\nrestore = ["send_*"]\nkey = "${PSEUDONYM_KEY}"\n')
    (policy,) = otelmw.Pipeline.from_file(path).middleware
    assert sent_by(policy, BOB) == sent_by(Pseudonymize(key=KEY), BOB)


def test_the_airline_conversations_replay_with_no_address_in_any_request(corpus, server):
    """The model writes what was recorded, with each value as the request has shown it."""
    policy, ran, recorded = Pseudonymize(["*"]), [], []
    pipeline = otelmw.Pipeline(policy)
    client = pipeline.wrap(openai.OpenAI(base_url=server.url, api_key="test"))
    address, addresses = re.compile(r"[\w.]+@[\w.]+\w"), 0
    for row in corpus("airline_conversations.jsonl"):
        for at, message in enumerate(messages := row["messages"]):
            calls = [each["function"] for each in message.get("tool_calls") or ()]
            shown = set(address.findall(json.dumps(messages[:at])))
            if message["role"] != "assistant" or not (calls or address.search(str(message))):
                continue

            def as_seen(text, shown=shown):
                return address.sub(lambda m: sent_by(policy, m[0]) if m[0] in shown else m[0], text)

            made = ((each["name"], as_seen(each["arguments"])) for each in calls)
            server.script = [call(*made, text=as_seen(message["content"] or ""))]
            history = [each for each in messages[:at] if each["role"] != "system"]
            body = {"messages": history}
            reply = client.chat.completions.create(model="gpt-4o", messages=[], extra_body=body)
            answer, addresses = reply.choices[0].message, addresses + len(shown)
            assert not address.search(json.dumps(server.requests.pop()))
            assert (answer.content or "") == (message["content"] or "")
            for each in answer.tool_calls or ():
                tool = pipeline.tool(lambda **given: ran.append(given), name=each.function.name)
                tool(**json.loads(each.function.arguments))
            recorded += [json.loads(each["arguments"]) for each in calls]
    assert ran == recorded and len(ran) == 577 and addresses > 100
