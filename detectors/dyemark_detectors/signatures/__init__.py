"""Activation signatures: the exact gradient test, and the detectors of Ardoin et al. (2026)."""
