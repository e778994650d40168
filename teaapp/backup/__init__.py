"""Backups, restores and integrity checks."""
