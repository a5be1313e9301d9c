"""HTTP: a module for each wire format, translating to and from jobs."""
