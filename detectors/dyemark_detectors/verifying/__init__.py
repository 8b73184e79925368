"""Recomputing a finding from its bundle, with no database, network or master secret."""
