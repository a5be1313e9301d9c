"""Runs the daemon under the user's launchd or systemd."""
