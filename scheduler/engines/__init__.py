"""The things that run models."""
