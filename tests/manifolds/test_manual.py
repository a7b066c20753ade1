"""The manual's tables of manifolds follow the code."""

import inspect
from pathlib import Path

import rgeo
from tests import capabilities

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_of_operations_is_the_one_that_the_code_gives():
    assert f"\n\n{capabilities.markdown()}\n\n" in (DOCS / "manifolds.md").read_text()


def test_every_manifold_is_described_and_has_its_operations_listed():
    page = (DOCS / "manifolds.md").read_text()
    listed = {type(m) for manifolds, _ in capabilities.ROWS.values() for m in manifolds}
    for name in set(rgeo.__all__) - {"Manifold"}:
        if isinstance(cls := getattr(rgeo, name), type) and issubclass(cls, rgeo.Manifold):
            is_built_on_others = {"manifold", "factors"} & set(inspect.signature(cls).parameters)
            assert f"`{name}(" in page and (is_built_on_others or cls in listed), name
