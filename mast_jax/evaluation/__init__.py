"""Scoring a split across devices and hosts."""
