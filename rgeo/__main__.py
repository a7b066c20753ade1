"""The `rgeo` command."""

import argparse

from rgeo.embedding import _command


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="rgeo", description="Riemannian optimisation for JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    about = "Embeds a hierarchy or a graph, scores it, and saves it with a picture."
    _command.add_arguments(commands.add_parser("embed", help=about, description=about))
    _command.run(parser.parse_args(argv))


if __name__ == "__main__":
    main()
