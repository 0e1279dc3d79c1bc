"""The built-in policies. Each is a middleware: pass it to `Pipeline`."""

from otelmw.policies.admit import Admit
from otelmw.policies.authorize import Authorize
from otelmw.policies.bind_identity import BindIdentity
from otelmw.policies.budget import Balance, Budget
from otelmw.policies.call_limit import CallLimit
from otelmw.policies.circuit_breaker import CircuitBreaker
from otelmw.policies.limit_result import LimitResult
from otelmw.policies.pseudonymize import Pseudonymize
from otelmw.policies.rate_limit import RateLimit
from otelmw.policies.recover_errors import RecoverErrors
from otelmw.policies.redact import Redact
from otelmw.policies.retry import Retry
from otelmw.policies.stores import StoreUnavailable
from otelmw.policies.timeout import Timeout
from otelmw.policies.validate import Validate
from otelmw.policies.validate_result import ValidateResult

__all__ = [
    "Admit",
    "Authorize",
    "Balance",
    "BindIdentity",
    "Budget",
    "CallLimit",
    "CircuitBreaker",
    "LimitResult",
    "Pseudonymize",
    "RateLimit",
    "RecoverErrors",
    "Redact",
    "Retry",
    "StoreUnavailable",
    "Timeout",
    "Validate",
    "ValidateResult",
]
