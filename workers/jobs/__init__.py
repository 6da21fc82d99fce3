"""One package per job kind. `base` defines the extension point, and `registry` lists its implementations."""
