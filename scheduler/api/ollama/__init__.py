"""Ollama's API, for a model in any engine."""
