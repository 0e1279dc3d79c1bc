"""Spans, metrics, audit records, set-up and the terminal view. None of it knows a host."""
