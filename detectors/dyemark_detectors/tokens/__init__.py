"""Detectors of token marks."""
