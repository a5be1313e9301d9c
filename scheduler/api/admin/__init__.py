"""hotseat's own routes."""
