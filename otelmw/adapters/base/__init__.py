"""What all adapters share: hooks, gaps, and the three kinds of call. See docs/architecture.md."""
