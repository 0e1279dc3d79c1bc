#!/bin/sh
# Sends the demo's traces to Arize Phoenix and reads them back. Linux only; installs 700 MB once.
# Run it from the repository's root, with PYTHON naming an interpreter that has otelmw[dev].
set -eu
PYTHON=${PYTHON:-python}
export PHOENIX_VENV="${PHOENIX_VENV:-.venv-phoenix}"

if [ ! -x "$PHOENIX_VENV/bin/phoenix" ]; then
    "$PYTHON" -m venv "$PHOENIX_VENV"
    # This Phoenix fails to import on OpenTelemetry 1.46.
    "$PHOENIX_VENV/bin/pip" install --quiet arize-phoenix==20.26.1 \
        opentelemetry-sdk==1.45.2 opentelemetry-exporter-otlp==1.45.2
fi

# Its gRPC port listens on every interface, so it gets a network that has only loopback.
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' - \
    "$PYTHON" -m pytest -q -s tests/dashboards/phoenix_round_trip.py
