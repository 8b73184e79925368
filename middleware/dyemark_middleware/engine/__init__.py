"""The embedded engine: a transformers server that speaks the part of vLLM's dialect that dyemark uses."""
