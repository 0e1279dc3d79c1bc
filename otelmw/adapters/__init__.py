"""One package per host, on a shared base. Adapters translate and decide nothing."""
