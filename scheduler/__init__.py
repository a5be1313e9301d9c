"""hotseat: one seat in memory, and several models that want it."""
