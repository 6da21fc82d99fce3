"""Image generator back ends. `base` defines the protocol and `registry` lists its implementations."""
