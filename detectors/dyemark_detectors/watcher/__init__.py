"""What the watcher decides, by rule: when a round is due, and which looks it takes."""
