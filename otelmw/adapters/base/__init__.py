"""What a host's adapter is written with. Only this package writes the engine's state."""

from otelmw.adapters.base.calls import Call, any_middleware, refuse_use
from otelmw.adapters.base.coverage import (
    ANY_NAME,
    CALLS,
    Seam,
    adopt,
    external_tool,
    hosted_name,
    hosted_tool,
    out_of_reach,
)
from otelmw.adapters.base.endings import (
    BAD_ARGUMENTS,
    CANCELLED,
    NOT_APPROVED,
    PAUSED,
    STOPPED,
    Ending,
    answered,
)
from otelmw.adapters.base.entry import OWN_PLAN, EntryPoint, around, bind, own_plan
from otelmw.adapters.base.models import ModelCall
from otelmw.adapters.base.runs import RunCall, carried_by, reachable
from otelmw.adapters.base.tools import ToolCall, record_unknown
from otelmw.core.context import AgentContext, Context, ModelContext, Schema, ToolContext
from otelmw.core.middleware import ABILITIES
from otelmw.core.plan import Plan
from otelmw.telemetry.twins import Twins
from otelmw.tools.result import as_text
