import json
import traceback

import pytest

from otelmw import Denied, Failed, Rejected, request_context
from otelmw.policies import Authorize, BindIdentity, Redact
from tests.support.calls import KINDS, as_kind, invoke

each_kind = pytest.mark.parametrize("kind", KINDS)
TEXT, MASKED = "write to bob@example.com today", "write to [EMAIL] today"
PATTERNS = {"EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "US_SSN", "IBAN_CODE", "IP_ADDRESS"}
COVERS = {
    "tool": ("arguments", "results"),
    "model": ("prompts", "output"),
    "agent": ("prompts", "output"),
}


def echo(value):
    return value


@each_kind
@pytest.mark.parametrize("layer", COVERS)
@pytest.mark.parametrize("on", ["arguments", "results", "prompts", "output"])
def test_each_target_covers_its_own_side_of_its_own_layers(seen, kind, layer, on):
    got = []
    pipeline = seen.pipeline(Redact(on=[on]))
    function = getattr(pipeline, layer)(as_kind(kind, lambda text: got.append(text) or TEXT))
    got.append(invoke(kind, function, TEXT))
    assert got == [MASKED if on == side else TEXT for side in COVERS[layer]]


async def test_no_chunk_holds_part_of_an_address(seen):
    pipeline = seen.pipeline(Redact(on=["output"]))

    @pipeline.model
    def ask(at):
        yield from (TEXT[:at], TEXT[at:])

    @pipeline.agent
    async def run(at):
        for text in (TEXT[:at], TEXT[at:]):
            yield {"choices": [{"index": 0, "delta": {"content": text}}]}

    for at in range(len(TEXT)):
        assert "".join(ask(at)) == MASKED
        assert "".join([c["choices"][0]["delta"]["content"] async for c in run(at)]) == MASKED


@pytest.mark.parametrize(
    "policy", [Redact(on=["prompts"]), Redact(on=["prompts", "results"]), Redact(enforce=False)]
)
def test_a_stream_that_is_not_masked_is_not_held(seen, policy):
    made = []

    @seen.pipeline(policy).model
    def ask(messages):
        for word in ("one", "two"):
            made.append(word)
            yield word

    assert [len(made) for _ in ask([])] == [1, 2]


def test_prompts_include_instructions_but_not_settings(seen):
    @seen.pipeline(Redact(on="prompts")).model
    def ask(messages, **options):
        return messages, options

    messages, settings = [{"role": "user", "content": TEXT}], {"base_url": "http://10.1.2.3/v1"}
    prompts = {"system": [{"text": TEXT}], "instructions": TEXT, "system_prompt": TEXT}
    sent = ask(messages, **prompts, **settings)
    assert json.dumps(sent) == json.dumps([messages, prompts | settings]).replace(TEXT, MASKED)
    assert messages[0]["content"] == TEXT


@pytest.mark.parametrize(
    ("text", "stays"),
    [
        ("378282246310005", False),
        ("4111111111111112", True),
        ("order 482913570", True),
        ("482-91-3570", False),
    ],
)
def test_detectors_neither_miss_nor_overreach(seen, text, stays):
    assert (seen.pipeline(Redact()).model(echo)(text) == text) == stays


def test_fields_and_detectors_are_chosen(seen):
    tool = seen.pipeline(Redact(fields=["value"], detectors=["card"], on="arguments")).tool(
        lambda value, note: (value, note)
    )
    assert tool(7, TEXT) == ("[REDACTED]", TEXT)


def test_a_bound_identity_is_not_masked(seen):
    pipeline = seen.pipeline(BindIdentity(user="user"), Redact(on="arguments"))
    with request_context(user="ann@example.com"):
        sent = pipeline.tool(lambda user, note: (user, note))(note=TEXT)
    assert sent == ("ann@example.com", MASKED)


@each_kind
@pytest.mark.parametrize(("on", "refusal"), [("arguments", Denied), ("results", Rejected)])
def test_it_can_refuse(seen, kind, on, refusal):
    tool = seen.pipeline(Redact(on=on, action="refuse")).tool(as_kind(kind, echo))
    assert invoke(kind, tool, "hello") == "hello"
    with pytest.raises(refusal, match="sensitive_data"):
        invoke(kind, tool, TEXT)
    assert seen.audit[1]["executed"] == (on == "results")


@each_kind
@pytest.mark.parametrize("on", ["arguments", "results"])
@pytest.mark.parametrize("action", ["mask", "refuse"])
def test_on_trial_it_only_records(seen, kind, on, action):
    tool = seen.pipeline(Redact(on=on, action=action, enforce=False)).tool(as_kind(kind, echo))
    assert invoke(kind, tool, TEXT) == TEXT
    assert seen.metric("otelmw_policy_refusals_total", reason="sensitive_data") == 1


@pytest.mark.parametrize(("on", "outcome"), [("arguments", "denied"), ("results", "failed")])
def test_what_cannot_be_read_does_not_pass(seen, on, outcome):
    value = [TEXT]
    value.append(value)
    result = seen.pipeline(Redact(on=on)).executor(echo).execute("echo", {"value": value})
    assert (result.outcome, result.reason, result.value) == (outcome, "unredactable", None)


class Opaque(Exception):
    def __str__(self):
        return TEXT


@each_kind
@pytest.mark.parametrize(
    ("error", "becomes"),
    [
        (lambda: KeyError(TEXT), KeyError),
        (lambda: Failed("no_account", TEXT), Failed),
        (lambda: Denied("closed", TEXT), Denied),
        (lambda: OSError(2, TEXT), OSError),
        (lambda: FileNotFoundError(2, "No such file", "bob@example.com"), FileNotFoundError),
        (Opaque, Failed),
    ],
)
def test_a_tools_error_is_masked(seen, kind, error, becomes):
    def fail(_):
        raise error()

    with pytest.raises(becomes) as raised:
        invoke(kind, seen.pipeline(Redact(on="results")).tool(as_kind(kind, fail)))
    assert "bob@" not in repr(raised.value) + "".join(traceback.format_exception(raised.value))
    assert seen.audit[0]["reason"] == getattr(error(), "reason", type(error()).__name__)


def test_a_clean_error_is_the_same_object(seen):
    error = KeyError("plain")

    def fail():
        raise error

    assert seen.pipeline(Redact()).executor(fail).execute("fail").error is error


def test_an_inner_rules_message_is_masked(seen):
    tools = seen.pipeline(Redact(), Authorize(lambda ctx: TEXT)).executor(echo)
    assert MASKED in tools.execute("echo", {"value": 1}).content
    assert (seen.audit[0]["outcome"], seen.audit[0]["policy"]) == ("denied", "Authorize")


def test_captured_content_uses_its_fields(seen):
    pipeline = seen.pipeline(Authorize(), Redact(fields=["value"]), capture_content=True)
    pipeline.executor(echo).execute("echo", {"value": "marker"})
    assert "[REDACTED]" in seen.exported()
    assert "marker" not in seen.exported()


def test_the_default_on_labelled_sentences(seen, corpus):
    tool = seen.pipeline(Redact()).model(echo)
    removed, changed = [], []
    for row in corpus("pii_sentences.jsonl"):
        text, masked = row["text"], tool(row["text"])
        spans = [span for span in row["spans"] if span["kind"] in PATTERNS]
        removed += [text[span["start"] : span["end"]] not in masked for span in spans]
        if not spans:
            changed.append(masked != text)
    print(f"removed {sum(removed)}/{len(removed)}, changed {sum(changed)}/{len(changed)}")
    assert sum(removed) / len(removed) >= 0.97
    assert sum(changed) / len(changed) <= 0.005


def test_the_default_leaves_real_tool_arguments(seen, corpus):
    def record(**arguments):
        return arguments

    tools = seen.pipeline(Redact()).executor(record)
    calls = [
        call["function"]["arguments"]
        for row in corpus("airline_conversations.jsonl")
        for message in row["messages"]
        for call in message.get("tool_calls") or ()
    ]
    assert len(calls) == 577
    assert [tools.execute("record", text).value for text in calls] == list(map(json.loads, calls))


@pytest.mark.parametrize("layer", COVERS)
def test_a_returned_iterator_does_not_pass_unseen(seen, layer):
    with pytest.raises(Rejected, match="unredactable"):
        getattr(seen.pipeline(Redact()), layer)(lambda x: map(str, [TEXT]))(1)


def test_an_iterator_inside_a_result_does_not_reach_the_model_unmasked(seen):
    def rows():
        return {"rows": (row for row in ["bob@example.com"])}

    result = seen.pipeline(Redact()).executor(rows).execute("rows")
    assert (result.outcome, result.reason) == ("failed", "unredactable")
    assert "bob" not in result.content


@pytest.mark.parametrize("layer", ["agent", "model"])
def test_a_prompt_is_masked_in_any_usual_parameter(seen, layer):
    decorate = getattr(seen.pipeline(Redact("prompts")), layer)
    assert decorate(lambda system, user_text: user_text)("", TEXT) == MASKED
    assert decorate(lambda *parts: parts)("", TEXT) == ("", MASKED)
    assert decorate(lambda *args, **kwargs: args)(TEXT) == (MASKED,)
    own = {"user": "bob@example.com"}
    assert decorate(lambda messages, context: context)("", own) is own


def test_a_view_of_a_dict_is_masked_and_a_coroutine_is_withheld(seen):
    tool = seen.pipeline(Redact("results")).tool(echo)
    assert tool({"a": TEXT}.items()) == [("a", MASKED)]
    assert tool(clean := {"a": "b"}.values()) is clean

    async def later():
        return TEXT

    with pytest.raises(Rejected, match="coroutine"):
        tool(pending := later())
    pending.close()
