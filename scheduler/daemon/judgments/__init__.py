"""Answers judgments: live ones, lasting ones and audits."""
