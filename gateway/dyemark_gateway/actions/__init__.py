"""One file a noun. An action returns records and never prints."""
