"""From probes to findings."""
