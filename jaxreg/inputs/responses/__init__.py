"""`y` as each loss reads it: numbers, labels with their weights, or times to an event."""
