"""Embeds a hierarchy or a graph with one call. `import rgeo` does not load this module.

Examples:
    >>> import rgeo.embedding
    >>> links = [("cat", "mammal"), ("dog", "mammal"), ("mammal", "animal"), ("owl", "animal")]
    >>> animals = rgeo.embedding.hierarchy(links, dim=3, progress=False)
    >>> animals.scores
    {'mean rank': 1.0, 'MAP': 1.0}
    >>> animals.dist("cat", "mammal") < animals.dist("cat", "owl")
    True
"""

from rgeo.embedding._embedding import Embedding, load
from rgeo.embedding._graph import graph
from rgeo.embedding._hierarchy import hierarchy

__all__ = ["Embedding", "graph", "hierarchy", "load"]
