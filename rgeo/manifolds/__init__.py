"""One geometry a file, and a folder for each family. They subclass `_core.manifold.Manifold`."""
