"""The loop that owns all state and carries out the actions of the core."""
