"""From photos to predictions, masks, heat maps and evaluations."""
