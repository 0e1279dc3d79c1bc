"""`otelmw demo`: runs examples/finance_agent.py, once through or as steady traffic."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import os
import signal
import sys
import time
from contextlib import redirect_stderr, suppress
from typing import Any

import otelmw
from otelmw.cli.demo_summary import summary
from otelmw.cli.shipped import shipped
from otelmw.policies import Authorize, Budget, RateLimit

_SCRIPTED = "The model is scripted, and so are its tokens. Policies, traces and metrics are real."
_DAY = 86400


def add_parser(commands: argparse._SubParsersAction[Any]) -> None:
    about = "run a finance agent on a scripted model, and show its traces and metrics"
    parser = commands.add_parser("demo", help=about, description=about)
    parser.add_argument(
        "--serve",
        action="store_true",
        help="make steady traffic until stopped, with limits in REDIS_URL if that is set",
    )
    parser.add_argument("--metrics-port", type=int, metavar="N", help="serve /metrics on this port")
    parser.add_argument(
        "--metrics-host", default="127.0.0.1", metavar="HOST", help="default: %(default)s"
    )
    parser.add_argument(
        "--interval",
        type=float,
        default=2,
        metavar="SECONDS",
        help="with --serve, the pause between runs (default: %(default)s)",
    )
    parser.add_argument(
        "--runs", type=int, metavar="N", help="with --serve, make N runs and then only serve"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    example = _load_example()
    try:
        _check(args)
        if args.serve:
            _add_limits(example.pipeline, os.environ.get("REDIS_URL") or "memory://")
        otelmw.setup("otelmw-demo", args.metrics_port, metrics_host=args.metrics_host)
    except (ValueError, OSError, ImportError) as error:
        print(f"otelmw demo: {error}", file=sys.stderr)
        return 2
    print(_SCRIPTED, flush=True)
    try:
        with redirect_stderr(sys.stdout):  # the trees are this command's output
            if args.serve:
                _serve(example, args.runs, args.interval)
            else:
                _tour(example)
    finally:
        otelmw.shutdown()
    return 0


def _check(args: argparse.Namespace) -> None:
    if not args.serve and (args.runs is not None or args.metrics_port is not None):
        raise ValueError("--runs and --metrics-port need --serve")
    if not 0 <= args.interval <= _DAY:
        raise ValueError(f"--interval must be from 0 to {_DAY} seconds")
    if args.runs is not None and args.runs < 0:
        raise ValueError("--runs cannot be negative")


def _load_example() -> Any:
    spec: Any = importlib.util.spec_from_file_location(
        "finance", shipped("examples/finance_agent.py")
    )
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    return example


def _tour(example: Any) -> None:
    for number, scenario in enumerate(example.SCENARIOS, 1):
        print(f"\n{number}. {scenario.title}")
        print(example.play(scenario))
    print(f"\n{summary()}")


def _add_limits(pipeline: otelmw.Pipeline, store: str) -> None:
    def is_small(ctx: otelmw.ToolContext) -> object:
        return ctx.arguments["amount"] <= 100

    paid = ["get_credit_score"]
    pipeline.use(Authorize(is_small, only=["request_adjustment"], enforce=False))
    pipeline.use(RateLimit("3/5 seconds", per="tenant", store=store, only=paid))
    pipeline.use(Budget(usd=0.05, per="run", only=paid))
    pipeline.use(
        Budget(usd=1000, per="tenant", period="day", store=store, only=["scripted", *paid])
    )


def _serve(example: Any, runs: int | None, interval: float) -> None:
    scenarios = [
        example.Scenario("Four paid calls", "globex", [("get_credit_score", {})] * 4),
        example.Scenario("No price", "globex", [example.read("INV-42")], "scripted-preview"),
        *example.SCENARIOS,
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        for number, scenario in enumerate(itertools.islice(itertools.cycle(scenarios), runs)):
            time.sleep(interval if number else 0)
            example.play(scenario)
        otelmw.flush()
        print(f"Finished {runs} runs; serving until stopped.", flush=True)
        while True:
            time.sleep(_DAY)
