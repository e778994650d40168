"""The database, the photo files and the model files."""
