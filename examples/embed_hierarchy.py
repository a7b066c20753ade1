"""Embeds a hierarchy in the Poincaré ball, scores it, and saves it with a picture."""

import argparse
import csv
import functools
import importlib.util
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import rgeo
from hierarchy import checkpoint, graph, large, reading, scoring, small, training

MAMMALS = Path(__file__).parent / "data" / "mammals.tsv"
MOST_SMALL = 4000


def main(argv: list[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    try:
        links, notes = reading.read_links(args.file, args.header)
        hierarchy = graph.build(links)
    except graph.HierarchyError as error:
        sys.exit(f"error: {args.file}: {error}")
    _prepare_output(args.out, args.file)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(
        f"{len(hierarchy.names)} nodes, {len(hierarchy.links)} links, "
        f"{len(hierarchy.pairs)} pairs of a node and an ancestor"
    )

    is_large = len(hierarchy.names) > MOST_SMALL
    with jax.enable_x64(is_large):
        recipe = (large if is_large else small).recipe(hierarchy, args.epochs)
        settings = [args.dim, recipe.epochs, args.seed]
        if is_large and args.random_start:
            recipe = recipe._replace(start=functools.partial(large.random_points, hierarchy))
            settings.append(True)
        path = checkpoint.path_for(args.out, hierarchy, *settings)
        run = _train(training.Run(recipe, args.dim, args.seed), path, args.save_every)
        points, radii = np.asarray(run.points), np.asarray(training.BALL.dist_origin(run.points))
        rgeo.check(points, training.BALL)

    _save(hierarchy.names, points, args.out / "embedding.tsv")
    scores = scoring.score(hierarchy, points)
    path.unlink(missing_ok=True)
    print(f"mean rank: {scores.mean_rank:.4f}")
    print(f"MAP: {scores.mean_average_precision:.4f}")
    print(f"saved {args.out / 'embedding.tsv'}")

    if importlib.util.find_spec("matplotlib") is None:
        print("note: for a picture too, run: pip install matplotlib")
        return
    from hierarchy import picture

    picture.draw(hierarchy, points, radii, args.out / "embedding.png")
    print(f"saved {args.out / 'embedding.png'}")


def _prepare_output(folder: Path, source: Path) -> None:
    """Finds out before training whether the results can be saved."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for result in filter(Path.exists, (folder / "embedding.tsv", folder / "embedding.png")):
            if result.samefile(source):
                sys.exit(
                    f"error: the results would overwrite the input {source}. Pass another --out."
                )
            result.open("ab").close()
    except OSError as error:
        sys.exit(
            f"error: cannot write to the folder {folder}: {error.strerror}. Pass another --out."
        )


def _train(run: training.Run, path: Path, save_every: int) -> training.Run:
    epochs = run.recipe.epochs
    if path.exists():
        try:
            checkpoint.restore(run, path)
        except checkpoint.DAMAGE as error:
            sys.exit(f"error: {path} is damaged ({error}). Delete it to start again.")
        print(f"resumed after epoch {run.epoch} from {path}")
    start = saved = time.perf_counter()
    while run.epoch < epochs:
        loss = run.advance()
        if time.perf_counter() - saved >= save_every or run.epoch == epochs:
            checkpoint.save(run, path)
            saved = time.perf_counter()
        if run.epoch % max(1, epochs // 20) == 0 or run.epoch in (1, epochs):
            report = f"epoch {run.epoch}/{epochs}  loss {float(loss):.4f}"
            print(f"{report}  {time.perf_counter() - start:.0f} s", flush=True)
    return run


def _save(names: list[str], points: np.ndarray, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["name", *(f"x{i}" for i in range(points.shape[1]))])
        digits = 9 if points.dtype == np.float32 else 17  # As many as give it back exactly.
        for name, point in zip(names, points, strict=True):
            writer.writerow([name, *(f"{number:.{digits}g}" for number in point)])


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
    add("--epochs", type=_at_least(1), help="default: 2500, fewer for a large hierarchy")
    add("--seed", type=_at_least(0), default=0, help="default: 0")
    add(
        "--random-start",
        action="store_true",
        help="start a large hierarchy near the origin too, and not from a layout of its tree",
    )
    add("--out", type=Path, default=Path("out"), help="folder for the results (default: out)")
    add(
        "--save-every",
        type=_at_least(0),
        default=5,
        help="seconds between checkpoints (default: 5)",
    )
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
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("interrupted; the same command goes on from the last checkpoint")
