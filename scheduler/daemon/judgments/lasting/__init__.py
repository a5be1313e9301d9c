"""Lasting jobs: judgments that wait on disk, and outlive a connection and a restart."""
