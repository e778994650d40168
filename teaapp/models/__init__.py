"""The lifecycle of trained models: versions, cached features, repair and sharing."""
