"""What a provider has said of one request."""

from dataclasses import dataclass

from otelmw.core.usage import Usage


@dataclass(slots=True)
class Reply:
    """`usage` is None unless the reply gave all of it."""

    id: str | None = None
    model: str | None = None
    finish_reasons: tuple[str, ...] = ()
    usage: Usage | None = None
    #: The USD that the endpoint says it has billed.
    cost: float | None = None
    #: (model, usage) of each sub-request, where they are priced apart. None is the reply's model.
    parts: tuple[tuple[str | None, Usage], ...] = ()
    #: A hosted tool has run whose fee the reply does not state.
    has_unknown_fee: bool = False
    #: If the reply says that it failed, the HTTP status that it names or amounts to.
    failure: int | None = None
    #: With no usage, it has cost nothing.
    is_free: bool = False
    #: How many earlier requests the client gave up on, which the provider may have billed.
    lost: int = 0
