"""The base class, the table of its operations, and their calling conventions."""
