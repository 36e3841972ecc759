"""Importing, adapting and exporting weights."""
