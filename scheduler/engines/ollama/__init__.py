"""Models in an Ollama on this machine, which other programs may use too."""
