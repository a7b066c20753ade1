"""The links that optimisers are chained from, and what applies their updates."""
