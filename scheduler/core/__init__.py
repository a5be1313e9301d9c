"""Scheduling as pure logic: events and the time in, actions out. No I/O, clock or async."""
