"""Starts, watches and ends a model's process: for every engine that runs one."""
