"""Image generation: back ends, styles, layout prediction and object insertion."""
