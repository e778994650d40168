"""Green-making batches: their logs, photos, stage estimates and alarms."""
