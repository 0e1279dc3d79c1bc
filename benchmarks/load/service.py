"""The example service, with its Redis and a scripted model."""

import itertools
import json
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import redis

from benchmarks.load.checks import Check, soon
from benchmarks.load.gunicorn import Gunicorn
from benchmarks.load.traffic import Run, ask, model_reply, plan
from tests.support.model_server import ModelServer
from tests.support.redis_server import RedisServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "service"
ARGUMENTS = ("--config", str(EXAMPLE / "gunicorn.conf.py"), "--pythonpath", str(EXAMPLE))
CLIENTS = 16
_MAX_SECONDS = 1200


@dataclass
class Service:
    server: Gunicorn
    store: RedisServer
    model: ModelServer
    tenants: int
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def drive(
        self,
        count: int,
        *,
        clients: int = CLIENTS,
        leaving: bool = True,
        midway: Callable[[], object] = lambda: None,
    ) -> list[Run]:
        """Make `count` requests. `midway` is called once half of them have ended."""
        runs = [plan(next(self.numbers), self.tenants, leaving) for _ in range(count)]
        with ThreadPoolExecutor(clients) as pool:
            ended = pool.map(ask, itertools.repeat(self.server.port), runs, timeout=_MAX_SECONDS)
            for number, _ in enumerate(ended):
                if number == count // 2:
                    midway()
        return runs

    def audit(self) -> list[dict[str, Any]]:
        with (self.server.folder / "audit.jsonl").open() as lines:
            return [json.loads(line) for line in lines]

    def asked(self) -> Counter[str]:
        """How many requests the model has had, by run."""
        questions = (each["messages"][0]["content"] for each in self.model.requests if each)
        return Counter(question.split()[1] for question in questions)

    def ledger(self, kind: str) -> dict[str, float]:
        """Dollars "spent" or "held" by tenant, read from Redis itself."""
        with redis.Redis.from_url(self.store.url, decode_responses=True) as client:
            return {
                re.findall(r":(t\d+)}", key)[0]: int(client.get(key) or 0) / 1e9
                for key in client.keys(f"otelmw:v1:{{budget*}}:{kind}")
            }

    def charges(self) -> int:
        with redis.Redis.from_url(self.store.url) as client:
            return len(client.keys("otelmw:v1:*:receipt:*"))

    def comes_to_rest(self) -> Check:
        def busy() -> dict[str, float]:
            return self.server.scrape("otelmw_calls_in_flight", "layer") | self.ledger("held")

        began = time.monotonic()
        passed = soon(lambda: not busy())
        figure = f"after {time.monotonic() - began:.1f} s" if passed else busy()
        return Check("nothing is in flight or held", passed, figure)


@contextmanager
def running(tenants: int, budget: str, env: Mapping[str, str]) -> Iterator[Service]:
    """`budget` replaces the line of the example's policy file that sets the cap."""
    with (
        tempfile.TemporaryDirectory() as name,
        RedisServer(persistent=True) as store,
        ModelServer(model_reply) as model,
    ):
        folder = Path(name)
        policy = re.sub(r"(?m)^usd = .*", budget, (EXAMPLE / "otelmw.toml").read_text())
        (folder / "otelmw.toml").write_text(policy + "[prices.scripted]\ninput = 3\noutput = 15\n")
        keys = {
            f"key-t{n}": {"tenant": f"t{n}", "user": f"user-t{n}", "roles": ["clerk"]}
            for n in range(tenants)
        }
        (folder / "keys.json").write_text(json.dumps(keys))
        own = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none", "MODEL": "scripted"}
        with Gunicorn(folder, *ARGUMENTS, env={**own, "REDIS_URL": store.url, **env}) as server:
            yield Service(server, store, model, tenants)
