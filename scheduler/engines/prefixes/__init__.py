"""Which prompt prefixes to keep, and their files: for every engine that can save its state."""
