"""Compares ways of answering a question, and fits lessons. A client of the daemon."""
