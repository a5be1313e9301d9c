"""Writing first settings, and checking a set-up. Runs in the command's process."""
