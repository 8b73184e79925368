"""Tokenizers and local language models."""
