"""A short agent loop on two small stand-in models."""
