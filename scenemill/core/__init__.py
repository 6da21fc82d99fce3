"""The data model: label sets, frames, scene graphs, layouts and seeds."""
