"""One module per host. Adapters translate and decide nothing; a host loads only when wrapped."""
