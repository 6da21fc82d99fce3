"""Device selection, the training loop, checkpoints and layers that all models use."""
