"""Requests for a model in Ollama, which gets them as they came."""
