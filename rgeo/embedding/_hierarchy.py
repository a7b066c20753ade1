"""Embeds a hierarchy."""

import os
from collections.abc import Iterable
from typing import Any

import jax

import rgeo
from rgeo.embedding import _ancestry, _layout, _ranking
from rgeo.embedding._embedding import Embedding
from rgeo.embedding._reading import read
from rgeo.embedding._scoring import rank_scores
from rgeo.embedding._training import Run


def hierarchy(
    links: Iterable[Any] | str | os.PathLike[str],
    dim: int = 10,
    *,
    seed: int = 0,
    epochs: int | None = None,
    hold_out: float = 0.0,
    random_start: bool = False,
    header: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    save_every: float = 5.0,
    progress: bool = True,
) -> Embedding:
    """Places each node in the Poincaré ball, nearer to its ancestors than to any other node.

    Args:
        links: (child, parent) pairs of names, or the path of a file of them. A dict from children
            to parents, a data frame of two columns and a NetworkX graph whose edges point to the
            parents will do too. A node may have several parents.
        dim: The ball's dimension.
        seed: The same seed gives the same points, whatever the order of the links.
        epochs: How long to train. The default is 300, or as few as 60 for a large hierarchy.
        hold_out: The share of the links to keep from training, and to score apart.
        random_start: Whether to start at random, and not from a layout of the links.
        header: Whether the file has a header row. By default that is worked out.
        out: A folder for checkpoints, and at the end for the saved result. After an
            interruption, the same call goes on from there.
        save_every: The seconds between checkpoints.
        progress: Whether to print progress and the scores.

    Returns:
        The embedding. Its scores are "mean rank" and "MAP", which are 1 at best, and with
        `hold_out` also "held-out mean rank" and "held-out MAP". Above about 140,000 nodes, they
        are those of an evenly spaced sample.

    Raises:
        ValueError: If a link is malformed or closes a cycle, if there are more than 20 million
            pairs of a node and an ancestor, or if `out` cannot be written.
        OSError: If the file cannot be read.

    Examples:
        >>> links = [("cat", "mammal"), ("dog", "mammal"), ("mammal", "animal"), ("owl", "animal")]
        >>> rgeo.embedding.hierarchy(links, dim=3, progress=False).points.shape
        (5, 3)

    References:
        Nickel and Kiela, "Poincaré Embeddings for Learning Hierarchical Representations" (2017).
    """
    run = Run(links, dim, seed, epochs, out, save_every, progress)
    if not 0 <= hold_out < 1:
        raise ValueError(f"hold_out is {hold_out!r}. Give a share from 0 to below 1, such as 0.1.")
    found = read(links, header)
    whole = seen = _ancestry.of_links(found)
    size, ends = len(found.names), found.distinct_ends()
    run.prepare_output("hierarchy", found.names, ends, hold_out, random_start)
    run.say(f"{size} nodes, {len(ends)} links, {whole.nnz} pairs of a node and an ancestor")
    if hold_out:
        held = _ancestry.choose_held_out(whole, ends, hold_out, run.rng(2))
        seen = whole > held
        run.say(f"{held.nnz} links are held out")

    rng, epochs = run.rng(0), epochs or _ranking.default_epochs(seen)
    if random_start:
        start = _layout.at_random(size, dim, rng)
    else:
        start = _layout.along_the_links(seen, dim, rng)
    with jax.enable_x64(True), jax.default_device("cpu"):
        trainer = _ranking.Trainer(seen, epochs)
        state = run.train(trainer.start(start, rng), trainer.advance, epochs)
    points = _ranking.in_ball(state.points)

    scores: dict[str, float] = {}
    scores["mean rank"], scores["MAP"] = rank_scores(points, seen, whole)
    if hold_out:
        scores["held-out mean rank"], scores["held-out MAP"] = rank_scores(points, held, whole)
    return run.finish(Embedding(found.names, points, rgeo.PoincareBall(), scores, ends, True))
