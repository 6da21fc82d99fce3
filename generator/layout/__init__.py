"""The layout model, which predicts boxes and masks for the graph nodes that have none."""
