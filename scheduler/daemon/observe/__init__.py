"""Shows and measures the daemon: status, metrics and profiles."""
