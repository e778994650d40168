"""Labels, notes, labelling queues and agreement between labellers."""
