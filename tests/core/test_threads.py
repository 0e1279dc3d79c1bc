"""Pools carry a guarded call, and bare threads its pipeline."""

# ruff: noqa: F401, F811 - fixtures are imported
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import openai
import pytest

import otelmw
from tests.support.clients import HELLO, server


@pytest.fixture
def ask(server):
    with openai.OpenAI(base_url=server.url, api_key="test") as client:
        yield lambda *_: client.chat.completions.create(model="gpt-4o", messages=HELLO)


def tenants(seen):
    return [each["tenant"] for each in seen.audit if each["layer"] == "model"]


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_job_runs_inside_its_call_and_the_pools_thread_keeps_nothing(seen, ask, kind):
    with kind(1) as pool:
        finance = seen.pipeline().agent(lambda: list(pool.map(ask, [0])), name="finance")
        for tenant in ("acme", "globex"):
            with otelmw.request_context(tenant=tenant):
                finance()
        assert list(pool.map(lambda _: (ask(), otelmw.current())[1], [0])) == [None]
    assert tenants(seen) == ["acme", "globex"]
    assert seen.tree() == [("invoke_agent finance", "ok", [("chat gpt-4o", "ok", [])])] * 2


def test_the_applications_own_variables_stay_out_of_a_pool(seen):
    own = contextvars.ContextVar("own", default="unset")

    @seen.pipeline().agent
    def finance():
        own.set("set")
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(own.get).result()

    assert finance() == "unset"


def test_a_queues_worker_has_the_pipeline_until_the_run_ends_and_never_an_identity(seen, ask):
    jobs = queue.Queue()

    def work():
        for job in iter(jobs.get, None):
            job()
            jobs.task_done()

    def submit(job):
        jobs.put(job)
        jobs.join()

    @seen.pipeline().agent
    def finance():
        threading.Thread(target=work, daemon=True).start()
        submit(ask)
        submit(otelmw.bind(ask))
        submit(ask)

    with otelmw.request_context(tenant="acme"):
        finance()
    submit(ask)
    jobs.put(None)
    assert tenants(seen) == [None, "acme", None]


def test_a_thread_of_a_thread_is_guarded_and_an_exemption_does_not_spread(seen, ask):
    def on_a_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    @seen.pipeline().agent
    def finance():
        on_a_thread(lambda: on_a_thread(ask))
        with otelmw.unguarded(), ThreadPoolExecutor(1) as pool:
            pool.submit(ask).result()

    finance()
    assert seen.outcomes("model") == [("gpt-4o", "ok")]
