"""Carries a guarded call into the jobs of thread pools, and its pipeline into bare threads."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import MethodType, ModuleType
from typing import Any

from opentelemetry import context
from wrapt import register_post_import_hook

from otelmw.adapters.base.patching import patch
from otelmw.core.request import REQUEST
from otelmw.core.scope import CURRENT, ENCLOSING, lease, placed

_POOL_METHODS = ("apply_async", "imap", "imap_unordered", "map", "map_async", "starmap")


@functools.cache
def install() -> None:
    patch(threading.Thread, "start", _start)
    patch(ThreadPoolExecutor, "submit", _submit)
    register_post_import_hook(_hook_thread_pool, "multiprocessing.pool")


def _start(start: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (lent := lease()) is not None:
        own, run = vars(args[0]).get("run"), args[0].run

        def run_with_lease(thread: threading.Thread) -> None:
            if own is None:
                vars(thread).pop("run", None)  # or the thread would keep itself alive
            ENCLOSING.set(lent)
            run()

        vars(args[0])["run"] = MethodType(run_with_lease, args[0])
    return start(*args, **kwargs)


def _submit(submit: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if ENCLOSING.get() is None:
        return submit(*args, **kwargs)
    if len(args) > 1:
        args = args[0], _carried(args[1]), *args[2:]
    elif "func" in kwargs:
        kwargs["func"] = _carried(kwargs["func"])
    with placed(None, None):  # a thread that the pool starts now will serve other callers
        return submit(*args, **kwargs)


def _carried(job: Callable[..., Any]) -> Callable[..., Any]:
    """`job`, inside the present call. The application's own context variables stay behind."""
    call, enclosing = CURRENT.get(), ENCLOSING.get()
    request, trace = REQUEST.get(), context.get_current()

    def carried(*args: Any, **kwargs: Any) -> Any:
        request_token, trace_token = REQUEST.set(request), context.attach(trace)
        try:
            with placed(call, enclosing):
                return job(*args, **kwargs)
        finally:
            context.detach(trace_token)
            REQUEST.reset(request_token)

    return functools.update_wrapper(carried, job, updated=())


def _hook_thread_pool(module: ModuleType) -> None:
    def submit(method: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(args[0], module.ThreadPool):  # its methods are those of the process pool
            return _submit(method, None, args, kwargs)
        return method(*args, **kwargs)

    for name in (*_POOL_METHODS, "starmap_async"):
        patch(module.ThreadPool, name, submit)
