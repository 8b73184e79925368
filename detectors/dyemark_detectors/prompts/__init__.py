"""The prompts that we ask, and their order. Nothing here sees a key."""
