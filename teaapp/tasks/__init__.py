"""Task definitions, their classes, and name matching."""
