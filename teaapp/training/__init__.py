"""Database-free fitting: splits, augmentation, heads, fine-tuning, metrics and promotion."""
