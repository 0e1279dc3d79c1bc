import math
import re
from pathlib import Path

import pytest

from otelmw import policies as p

BAD = [
    (p.Admit, {"rule": True}, "rule"),
    (p.Admit, {"only": []}, "only"),
    (p.Admit, {"enforce": "no"}, "enforce"),
    (p.Authorize, {"rule": {"clerk": ["*"]}}, "rule"),
    (p.Authorize, {"roles": ["clerk"]}, "roles"),
    (p.Authorize, {"roles": {"clerk": None}}, "clerk"),
    (p.Authorize, {"disabled": [1]}, "disabled"),
    (p.BindIdentity, {}, "argument"),
    (p.BindIdentity, {"tenant_id": "tennant"}, "tennant"),
    (p.BindIdentity, {"org": "claims."}, "claims"),
    (p.Validate, {"check": {"type": "object"}}, "check"),
    (p.Validate, {"max_depth": 0}, "max_depth"),
    (p.Validate, {"max_depth": 5000}, "max_depth"),
    (p.ValidateResult, {}, "check"),
    (p.ValidateResult, {"check": dict}, "check"),
    (p.ValidateResult, {"schema": "object"}, "schema"),
    (p.ValidateResult, {"schema": {"type": "text"}}, "Schema"),
    (p.ValidateResult, {"schema": {"pattern": "("}}, "Schema"),
    (p.ValidateResult, {"schema": {"$ref": "#/$defs/none"}}, "Schema"),
    (p.Redact, {"on": []}, "on must"),
    (p.Redact, {"on": ["result"]}, "on must"),
    (p.Redact, {"action": "drop"}, "action"),
    (p.Redact, {"detectors": ["emial"]}, "email"),
    (p.Retry, {}, "only"),
    (p.Retry, {"only": None}, "only"),
    (p.Retry, {"only": ["*"], "on": []}, "on must"),
    (p.Retry, {"only": ["*"], "on": "OSError"}, "on must"),
    (p.Retry, {"only": ["*"], "on": KeyboardInterrupt}, "on must"),
    (p.Retry, {"only": ["*"], "attempts": 0}, "attempts"),
    (p.Retry, {"only": ["*"], "backoff": -1}, "backoff"),
    (p.Retry, {"only": ["*"], "max_seconds": math.inf}, "max_seconds"),
    (p.Timeout, {"seconds": 0}, "seconds"),
    (p.Timeout, {"seconds": math.nan}, "seconds"),
    (p.Timeout, {"seconds": "5"}, "seconds"),
    (p.Timeout, {"seconds": 5, "layer": "tools"}, "layer"),
    (p.CircuitBreaker, {"failures": True}, "failures"),
    (p.CircuitBreaker, {"fallback": "cached"}, "fallback"),
    (p.CircuitBreaker, {"fallback": print, "layer": "model"}, "fallback"),
    (p.LimitResult, {"max_characters": 1.5}, "max_characters"),
    (p.LimitResult, {"summarize": "briefly"}, "summarize"),
    (p.RecoverErrors, {"on": OSError()}, "on must"),
]


@pytest.mark.parametrize(("policy", "options", "cause"), BAD)
def test_bad_configuration_raises_and_names_its_cause(policy, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        policy(**options)


def test_the_docs_list_every_reason_code():
    root = Path(__file__).parents[2]
    source = "".join(path.read_text() for path in (root / "otelmw").rglob("*.py"))
    codes = re.findall(r'(?:Denied|Invalid|Rejected|Failed|TimedOut|refusal)\(\s*"(\w+)"', source)
    table = (root / "docs/policies.md").read_text().partition("## Reason codes")[2]
    assert codes
    assert {code for code in codes if f"`{code}`" not in table} == set()
