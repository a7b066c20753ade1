"""The parts of `embed_hierarchy.py`: reading, the graph, training, scoring and drawing."""
