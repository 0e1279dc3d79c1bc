import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import otelmw
from otelmw import policies
from otelmw.cli import main
from otelmw.policies.file import PolicyFileError, load
from otelmw.policies.file.tables import POLICIES

# Version 1 as first released. Later releases must keep reading it.
EVERYTHING = """\
version = 1
max_names = 100

[timeout]
seconds = 30

[[budget]]
usd = 5
per = "tenant"
period = "day"
store = "${POLICY_STORE:-memory://}"
overrides = { tiny = 0.001 }

[[budget]]
tokens = 100_000
per = "run"

[retry]
only = ["get_*"]
on = ["ConnectionError", "json.JSONDecodeError"]
backoff = 0

[circuit_breaker]
fallback = "cached"

[validate_result]
only = ["refund"]
check = "result.amount == args.amount"

[redact]
on = ["results"]
detectors = ["email", { name = "ticket", pattern = 'T-\\d+' }]

[limit_result]
max_characters = 5000

[rate_limit]
rate = "100/minute"
per = ["tenant", "tool"]
store = "memory://"
overrides = { slow = "1/hour" }

[[authorize]]
roles = { clerk = ["get_*", "refund"] }

[[authorize]]
only = ["refund"]
rule = "args.amount <= 500 || identity.roles.exists(role, role == 'manager')"
message = "The most is 500."

[validate]

[bind_identity]
tenant_id = "tenant"

[call_limit]
tool_calls = 20

[recover_errors]

[admit]
rule = "identity.tenant != 'closed'"

[prices."my-model.v2"]
input = 3
output = 15

[tool_costs]
"ref*" = 0.01

[audit_arguments]
refund = ["amount"]
"""
FUNCTIONS = {"cached": lambda **arguments: None}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "otelmw.toml"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture
def refund(seen, saved):
    def run(arguments, text=EVERYTHING, tenant="acme", roles=("clerk",), times=1):
        def refund(tenant_id: str, amount=None):
            return {"amount": amount, "note": f"{tenant_id} T-12 bob@example.com"}

        pipeline = otelmw.Pipeline.from_file(
            saved(text),
            functions=FUNCTIONS,
            tracer_provider=seen.tracer_provider,
            registry=seen.registry,
        )
        tools = pipeline.executor(refund)
        with otelmw.request_context(tenant=tenant, roles=roles):
            agent = pipeline.agent(
                lambda: [tools.execute("refund", arguments) for _ in range(times)]
            )
            return agent()[-1]

    return run


def test_every_policy_is_built_in_the_documented_order(saved, request):
    built = [policy.policy_name for policy, _ in load(saved(EVERYTHING), FUNCTIONS).policies]
    page = (request.config.rootpath / "docs/policies.md").read_text(encoding="utf-8")
    assert list(dict.fromkeys(built)) == re.findall(r"^\| \d+ \| \[`(\w+)`", page, re.MULTILINE)
    exported = (getattr(policies, name) for name in policies.__all__)
    assert {kind for kind in exported if issubclass(kind, otelmw.Middleware)} == {
        *POLICIES.values()
    }


def test_the_files_policies_prices_and_overrides_bind(seen, refund):
    assert refund({"amount": 500}).value == {"amount": 500, "note": "acme [TICKET] [EMAIL]"}
    assert (seen.audit[0]["cost_usd"], seen.audit[0]["arguments"]) == (0.01, {"amount": 500})
    assert "The most is 500." in refund({"amount": 500.5}).content
    assert refund({"amount": 900}, roles=["clerk", "manager"]).outcome == "ok"
    assert refund({"amount": 1}, roles=["guest"]).reason == "unauthorized"
    assert refund({"amount": 1}, tenant="tiny").reason == "over_budget"
    assert refund({"amount": 1}, tenant="slow", times=2).reason == "rate_limited"
    with pytest.raises(otelmw.Denied):
        refund({"amount": 1}, tenant="closed")


@pytest.mark.parametrize("amount", [{}, {"amount": "5"}, {"amount": None}, {"amount": [1]}])
def test_a_condition_that_errors_refuses_the_call(refund, amount):
    result = refund(amount)
    assert (result.outcome, result.reason, result.executed) == ("denied", "condition_error", False)


def test_a_condition_must_be_true_and_not_merely_truthy(refund):
    text = 'version = 1\n[authorize]\nrule = "args.amount"'
    assert refund({"tenant_id": "a", "amount": 1}, text).outcome == "denied"


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("[rate_limit]", "[rate_limt]", r":37: rate_limt: .* did you mean 'rate_limit'"),
        ("[rate_limit]", "[RateLimit]", "did you mean 'rate_limit'"),
        ("tokens =", "tokns =", r":15: \[\[budget\]\] number 2 tokns: .* did you mean 'tokens'"),
        ('"day"', '"dya"', r":10: .* period: .* did you mean 'day'"),
        ('"100/minute"', '"100/minuet"', "did you mean 'minute'"),
        ('"1/hour"', '"1/huor"', "did you mean 'hour'"),
        ('["results"]', '["result"]', "did you mean 'results'"),
        ('"ConnectionError"', '"ConectionError"', "did you mean 'ConnectionError'"),
        ('"json.JSON', '"jsno.JSON', "No module named 'jsno'"),
        ('"cached"', '"os.system"', "unknown function 'os.system'"),
        ("args.amount <=", "arg.amount <=", "did you mean 'args'"),
        ("identity.tenant", "identity.tennant", "did you mean 'tenant'"),
        (".exists(role,", ".contians(name,", "unknown"),
        ("<= 500 ||", "<= ||", "Syntax error"),
        ('tenant_id = "tenant"', 'tenant_id = "tenat"', "did you mean 'tenant'"),
        ("[bind_identity]", "[bind_identity]\nenfroce = false", "did you mean 'enforce'"),
        ("[validate]", '[validate]\nenforce = "false"', r"\[validate\]: enforce must be"),
        ("input = 3", "inptu = 3", "prices: 'my-model.v2': .* did you mean 'input'"),
        ('"my-model.v2"', "my-model.v2", "needs quotes"),
        ("= 0.01", "= nan", r"tool_costs: 'ref\*' must be finite"),
        (":-memory://", "", "POLICY_STORE is not set"),
        ('only = ["get_*"]', "", "'only' is missing"),
        ("version = 1", "", "must start with `version = 1`"),
        ("version = 1", "version = 2", "reads `version = 1`, not 2"),
        ("seconds = 30", "seconds = ", "line 5"),
        ("seconds = 30", "seconds =\xa030", r"line 5.*\\xa030"),
    ],
)
def test_a_mistake_names_its_place_and_the_nearest_word(saved, right, wrong, message):
    assert right in EVERYTHING
    with pytest.raises(PolicyFileError, match=rf"(?s)otelmw\.toml.*{message}"):
        load(saved(EVERYTHING.replace(right, wrong, 1)), FUNCTIONS)


SETTINGS = [line for line in EVERYTHING.splitlines() if " = " in line]
VALUES = [
    "true",
    "-1",
    "0",
    "inf",
    '""',
    '"x"',
    "[]",
    "[[1]]",
    "{}",
    "{ a = 1 }",
    "[{ a = 1 }]",
    "2027-01-02",
]


@settings(max_examples=400)
@given(st.sampled_from(SETTINGS), st.sampled_from(VALUES))
def test_any_value_anywhere_loads_or_is_a_policy_file_error(tmp_path_factory, line, value):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(EVERYTHING.replace(line, f"{line.split(' = ')[0]} = {value}", 1))
    try:
        assert len(otelmw.Pipeline.from_file(path, functions=FUNCTIONS).middleware) == 16
    except PolicyFileError as error:
        assert str(error).startswith(str(path))


def test_check_prints_the_same_pipeline_for_a_file_saved_on_windows(saved, capsys):
    text = EVERYTHING.replace('"memory://"', '"redis://:hunter2@127.0.0.1:1"')
    assert main(["check", str(saved(text))]) == 0
    clean = capsys.readouterr().out
    assert "  1. Admit (agent)" in clean and json.dumps(["cached"]) in clean
    assert "redis://***@127.0.0.1:1" in clean and "hunter2" not in clean
    assert main(["check", str(saved(text.replace("\n", "\r\n"), "utf-8-sig"))]) == 0
    assert capsys.readouterr().out == clean
    assert main(["check", str(saved(text, "utf-16"))]) == main(["check", "missing.toml"]) == 1
    assert "save the file as UTF-8" in capsys.readouterr().err
