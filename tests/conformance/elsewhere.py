"""Another module of an application, where it keeps an agent."""

agent = None
