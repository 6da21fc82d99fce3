"""Object insertion: a placement model proposes boxes and outlines, and objects are blended in one at a time."""
