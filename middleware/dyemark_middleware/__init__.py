"""The request path: the LiteLLM hook, the marking kernel and the embedded engine."""
