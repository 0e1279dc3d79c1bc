"""What is guarded can be copied and pickled wherever the plain thing can, and stays guarded."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import pytest

import otelmw
from otelmw import policies
from otelmw.pii import Detector
from otelmw.policies import Authorize, RateLimit

COPIES = [copy.copy, copy.deepcopy, lambda each: pickle.loads(cloudpickle.dumps(each))]
OBSERVING = otelmw.Pipeline()


@OBSERVING.tool
def lines():
    yield "a"


def elsewhere(work):
    """What `work()` returns in a process that has never imported otelmw."""
    code = "import pickle, sys; print(repr(pickle.load(sys.stdin.buffer)()))"
    command = [sys.executable, "-c", code]
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        return subprocess.check_output(command, input=cloudpickle.dumps(work)).decode().strip()
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def ending(call):
    try:
        return call()
    except otelmw.Denied as refusal:
        return refusal.reason


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_shares_the_originals_limits_and_telemetry(seen, copied):
    pipeline = seen.pipeline(RateLimit("2/hour", per="tool", store="memory://"))

    @pipeline.tool
    def look():
        yield 1

    assert [ending(lambda: list(copied(look)())) for _ in range(3)] == [[1], [1], "rate_limited"]
    assert [outcome for _, outcome in seen.outcomes()] == ["ok", "ok", "denied"]


def test_pickle_finds_a_decorated_generator_function_by_its_name():
    assert pickle.loads(pickle.dumps(lines)) is lines


def test_in_another_process_decorated_functions_are_guarded_and_priced(seen):
    pipeline = seen.pipeline(
        Authorize(lambda ctx: True, disabled=["refund", "pay"]), tool_costs={"look": 0.25}
    )
    outer = otelmw.Pipeline(RateLimit("1/hour", per="tool", store="memory://"))
    refund = pipeline.tool(lambda: "ran", name="refund")
    look = outer.tool(pipeline.tool(lambda: "ran", name="look"))

    @pipeline.tool
    def pay():
        yield "ran"

    @pipeline.agent(unguarded=["tool:web_search"])
    def finance():
        endings = [ending(each) for each in (refund, lambda: list(pay()), look, look)]
        return endings, otelmw.current().cost

    executor = pipeline.executor(refund)
    assert executor.execute("refund").outcome == "denied"
    assert elsewhere(lambda: (finance(), executor.execute("refund").outcome)) == repr(
        ((["disabled", "disabled", "ran", "rate_limited"], 0.25), "denied")
    )


def test_every_policy_travels_without_its_history(seen):
    every = [
        policies.Admit(),
        policies.Authorize(lambda ctx: True, roles={"clerk": ["*"]}),
        policies.BindIdentity(tenant_id="tenant"),
        policies.Budget(usd=1, per="tenant", period="day", store="memory://"),
        policies.CallLimit(tool_calls=9),
        policies.CircuitBreaker(),
        policies.LimitResult(),
        policies.Pseudonymize(),
        policies.RateLimit("1/hour", per="tenant", store="memory://"),
        policies.RecoverErrors(),
        policies.Redact(on=["results"], detectors=["email", Detector("badge", r"B-\d{4}")]),
        policies.Retry(only=["*"]),
        policies.Timeout(30),
        policies.Validate(),
        policies.ValidateResult(schema={"type": "string"}),
    ]
    assert {type(each).__name__ for each in every} >= set(policies.__all__) - {
        "Balance",
        "StoreUnavailable",
    }
    pipeline = seen.pipeline(*every)
    finance = pipeline.agent(pipeline.tool(lambda: "B-1234", name="look"), name="finance")

    def run():
        with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
            return ending(finance)

    assert elsewhere(run) == repr(run()) == elsewhere(run) == "'[BADGE]'"


def test_a_policy_file_travels_with_its_conditions(tmp_path):
    path = tmp_path / "otelmw.toml"
    path.write_text('version = 1\n[[authorize]]\nrule = "args.amount < 5"\n')
    refund = otelmw.Pipeline.from_file(path).tool(lambda amount: "ran", name="refund")
    path.unlink()
    found = elsewhere(lambda: [ending(lambda: refund(1)), ending(lambda: refund(9))])
    assert found == repr(["ran", ending(lambda: refund(9))]) != repr(["ran", "ran"])


def test_a_policy_whose_patterns_are_used_up_is_not_sent_without_them():
    with pytest.raises(pickle.PicklingError, match="iterator"):
        pickle.dumps(Authorize(disabled=iter(["refund"])))
