"""Embeds a hierarchy in the Poincaré ball, scores it, and saves it with a picture."""

import argparse
import csv
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hierarchy import graph, reading, scoring, training

MAMMALS = Path(__file__).parent / "data" / "mammals.tsv"


def main(argv: list[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    try:
        links, notes = reading.read_links(args.file, args.header)
        hierarchy = graph.build(links)
    except graph.HierarchyError as error:
        sys.exit(f"error: {args.file}: {error}")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: cannot make the folder {args.out}: {error.strerror}.")
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(
        f"{len(hierarchy.names)} nodes, {len(hierarchy.links)} links, "
        f"{len(hierarchy.pairs)} pairs of a node and an ancestor"
    )

    epochs = args.epochs or training.default_epochs(hierarchy)
    start = time.perf_counter()
    for epoch, result in enumerate(training.train(hierarchy, args.dim, epochs, args.seed), 1):
        points, loss = result
        if epoch % max(1, epochs // 20) == 0 or epoch in (1, epochs):
            report = f"epoch {epoch}/{epochs}  loss {float(loss):.4f}"
            print(f"{report}  {time.perf_counter() - start:.0f} s", flush=True)

    _save(hierarchy.names, np.asarray(points), args.out / "embedding.tsv")
    scores = scoring.score(hierarchy, training.BALL, points)
    print(f"mean rank: {scores.mean_rank:.4f}")
    print(f"MAP: {scores.mean_average_precision:.4f}")
    print(f"saved {args.out / 'embedding.tsv'}")

    if importlib.util.find_spec("matplotlib") is None:
        print("note: for a picture too, run: pip install matplotlib")
        return
    from hierarchy import picture

    radii = training.BALL.dist(training.BALL.origin(points.shape, points.dtype), points)
    picture.draw(hierarchy, np.asarray(points), np.asarray(radii), args.out / "embedding.png")
    print(f"saved {args.out / 'embedding.png'}")


def _save(names: list[str], points: np.ndarray, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["name", *(f"x{i}" for i in range(points.shape[1]))])
        # Nine digits give a float32 back exactly.
        for name, point in zip(names, points, strict=True):
            writer.writerow([name, *(f"{number:.9g}" for number in point)])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        default=MAMMALS,
        help="rows of a child and its parent (default: WordNet's mammals)",
    )
    add("--dim", type=_at_least(1), default=5, help="dimensions (default: 5)")
    add("--epochs", type=_at_least(1), help="default: 2500, fewer above 16,000 pairs")
    add("--seed", type=_at_least(0), default=0, help="default: 0")
    add("--out", type=Path, default=Path("out"), help="folder for the results (default: out)")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the file has a header row (default: work it out)",
    )
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is not a whole number of {least} or more")
        return int(text)

    return whole_number


if __name__ == "__main__":
    main()
