"""What the `openai` and `anthropic` clients share. Stainless generates both."""
