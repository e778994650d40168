"""The recipes that build the files in `models/` and `assets/`."""
