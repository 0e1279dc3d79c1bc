"""Puts what a middleware has answered into the SDK's forms."""

from typing import Any

import agents as sdk
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses

from otelmw.adapters.base import as_text


def message(answer: object) -> responses.ResponseOutputMessage:
    text = responses.ResponseOutputText(text=as_text(answer), type="output_text", annotations=[])
    return responses.ResponseOutputMessage(
        id=FAKE_RESPONSES_ID, content=[text], role="assistant", status="completed", type="message"
    )


def response(answer: object) -> sdk.ModelResponse:
    if isinstance(answer, sdk.ModelResponse):
        return answer
    return sdk.ModelResponse([message(answer)], sdk.Usage(), None)


def events(answer: object) -> list[Any]:
    """The stream of a model that replies with `answer`."""
    output = response(answer).output
    delta = responses.ResponseTextDeltaEvent(
        type="response.output_text.delta",
        delta="".join(sdk.ItemHelpers.extract_text(item) or "" for item in output),
        item_id=FAKE_RESPONSES_ID,
        output_index=0,
        content_index=0,
        sequence_number=0,
        logprobs=[],
    )
    reply = responses.Response.model_construct(
        id=FAKE_RESPONSES_ID, object="response", status="completed", output=output
    )
    end = responses.ResponseCompletedEvent(
        type="response.completed", response=reply, sequence_number=1
    )
    return [delta, end]


def unstarted(given: Any, context: Any) -> dict[str, Any]:
    """The fields of the result of a run that has not started."""
    is_wrapped = isinstance(context, sdk.RunContextWrapper)
    return {
        "input": given if isinstance(given, str | list) else [],
        "new_items": [],
        "raw_responses": [],
        "final_output": None,
        "input_guardrail_results": [],
        "output_guardrail_results": [],
        "tool_input_guardrail_results": [],
        "tool_output_guardrail_results": [],
        "context_wrapper": context if is_wrapped else sdk.RunContextWrapper(context),
    }
