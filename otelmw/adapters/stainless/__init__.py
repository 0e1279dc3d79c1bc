"""What the `openai` and `anthropic` clients share. Stainless generates both.

Every method of a client ends in its `request`, which is outside the client's own retries. The hook
there opens a model call for the paths in `Api.routes`. `_prepare_options` runs before each HTTP
attempt, so it keeps deadlines, and `_sleep_for_retry` tells of one that was given up. `copy` makes
a new client, which is given the original's plan.
"""

from typing import Literal

from otelmw.adapters.base import EntryPoint

PRIVATE_NAMES = {
    "_process_response _process_response_data _cast_to": "make a reply of middleware's answer",
    "_parse _parsed_by_type": "read a raw response without running its caller's parser",
    "_iterator _decoder": "put the pipeline under the client's own type of stream",
    "_prepare_options _sleep_for_retry": "the only steps before and between HTTP attempts",
}


def entry_points(*clients: str, copy_on: Literal["subclasses", "both"]) -> tuple[EntryPoint, ...]:
    """Those of these classes. A library's `wrapping` has the guards that need its `Api`."""
    return tuple(
        point
        for client in clients
        for point in (
            EntryPoint(f"{client}.request", ".wrapping:request", "model"),
            EntryPoint(f"{client}._prepare_options", ".wrapping:before_attempt"),
            EntryPoint(f"{client}._sleep_for_retry", "..stainless.guard:before_retry"),
            EntryPoint(f"{client}.copy", ".wrapping:copied", hooked_on=copy_on),
            EntryPoint(f"{client}.with_options", ".wrapping:copied", hooked_on=copy_on),
        )
    )
