"""Tells the errors after which a request is certain to have cost nothing."""

import traceback

from otelmw.core.statuses import http_status

# By name, so that no HTTP library is imported: httpx, aiohttp, botocore and google-auth.
_BEFORE_SENDING = frozenset(
    {
        *("ConnectionRefusedError", "SSLCertVerificationError", "gaierror"),
        *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"),
        *("LocalProtocolError", "ClientConnectorError", "ConnectionTimeoutError"),
        *("ConnectTimeoutError", "EndpointConnectionError", "NoCredentialsError"),
        *("ParamValidationError", "DefaultCredentialsError"),
    }
)
_BUILDERS = ("_build_request", "_prepare_request", "_prepare_options")
_MAX_CAUSES = 16


def was_not_billed(error: BaseException | None) -> bool:
    """Whether the request never left, or the provider turned it away."""
    if http_status(error):
        return True
    for _ in range(_MAX_CAUSES):
        if error is None:
            break
        if not _BEFORE_SENDING.isdisjoint(kind.__name__ for kind in type(error).__mro__):
            return True
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code.co_name in _BUILDERS for frame, _ in frames):
            return True
        if isinstance(getattr(error, "body", None), dict):  # an error event in a stream
            return True
        error = error.__cause__
    return False
