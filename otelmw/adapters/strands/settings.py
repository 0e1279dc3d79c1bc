"""Reads a model's configuration, which each provider's class lays out in its own way."""

import copy
import os
from collections.abc import Mapping
from typing import Any

from otelmw.adapters.base import ModelCall, Seam, hosted_name, hosted_tool

Config = Mapping[str, Any]

_TAKE_PARAMS = ("anthropic", "gemini", "litellm", "llamacpp", "openai")
_TOP_LEVEL = ("max_tokens", "max_completion_tokens", "service_tier", "temperature", "top_p")


def config_of(model: Any) -> Config:
    config = model.get_config()
    return config if isinstance(config, dict) else getattr(config, "__dict__", {})


def model_name(config: Config) -> str | None:
    return config.get("model_id") or config.get("endpoint_name")


def provider_of(model: object) -> str:
    for ancestor in type(model).__mro__:
        package, _, module = ancestor.__module__.rpartition(".")
        if package == "strands.models" and module != "model":
            return module.partition("_")[0]  # as of openai_responses
    return "unknown"


def _client(model: Any) -> Any:
    return vars(model).get("client") or vars(model).get("_custom_client")


def url_of(model: Any, provider: str) -> str:
    if (client := _client(model)) is not None:
        return str(getattr(client, "base_url", ""))
    if provider != "openai":
        return ""
    return str(model.client_args.get("base_url") or os.environ.get("OPENAI_BASE_URL", ""))


def options_of(config: Config) -> dict[str, Any]:
    options = {name: config[name] for name in _TOP_LEVEL if config.get(name) is not None}
    options.update(config.get("params") or ())
    options.pop("tools", None)
    return options


def hosted_tools(config: Config, agent: str) -> list[Seam]:
    given = (config.get("params") or {}).get("tools")
    groups = given, config.get("anthropic_tools"), config.get("gemini_tools")
    return [hosted_tool(hosted_name(tool), agent) for group in groups for tool in group or ()]


def with_options(model: Any, options: dict[str, Any]) -> Any:
    """`model`, or for changed options a copy, since other calls share its configuration."""
    config = config_of(model)
    if options == (before := options_of(config)):
        return model
    if "config" not in vars(model):
        raise TypeError(f"cannot change the options of {type(model).__name__}: it has no `config`")
    changes = {name: options.get(name) for name in before | options}
    changes = {name: value for name, value in changes.items() if value != before.get(name)}
    named = {"model_id": changes.pop("model")} if "model" in changes else {}
    if "params" in config or provider_of(model) in _TAKE_PARAMS:
        params = {**(config.get("params") or {}), **changes}
        changes = {name: value for name, value in changes.items() if name in config}
        changes["params"] = {name: value for name, value in params.items() if value is not None}
    changed = copy.copy(model)
    changed.config = copy.copy(model.config)
    changed.update_config(**changes, **named)
    return changed


def leave_retries_to_pipeline(model: Any) -> None:
    """Make a `boto3` client try once in each call that middleware may repeat."""
    if provider_of(model) in ("bedrock", "sagemaker"):
        meta = _client(model).meta
        event = f"needs-retry.{meta.service_model.service_id.hyphenize()}"
        meta.events.register_first(event, _veto_retry, unique_id=__name__)


def _veto_retry(**_: object) -> bool | None:
    """botocore takes the first answer that is not None."""
    return False if (call := ModelCall.current()) and call.repeats else None
