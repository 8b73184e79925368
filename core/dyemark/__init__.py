"""What marking and detection must agree on: keys, bits, directives, settings and the store."""
