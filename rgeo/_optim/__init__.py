"""The optimisers, one algorithm to a file, and the links and wrappers that go with them."""
