"""Recipe and job schemas."""
