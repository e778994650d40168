"""HTML and CSV reports, and their charts."""
