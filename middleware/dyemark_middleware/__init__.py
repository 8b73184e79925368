"""The request path: the LiteLLM hook, the vLLM plugin, the marking kernels and the embedded engine."""
