"""Runs the examples in docstrings, the README and docs/."""

import doctest
import inspect
import re
from pathlib import Path

import jax
import optax
import pytest

import rgeo
from tests.cases import each
from tests.test_reference import REFERENCE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MODULES = {name: found for name in rgeo.__all__ if inspect.ismodule(found := getattr(rgeo, name))}
DOCUMENTED = MODULES | REFERENCE
# The examples of these need a solve, a sampler run or another long compile.
COSTLY = re.compile(r"(solvers|mcmc)(\.|$)|Stiefel\.log|testing|(cg|minimize|least_squares)$")


@each("public", DOCUMENTED, always=[name for name in DOCUMENTED if not COSTLY.match(name)])
def test_public_names_have_docstrings_whose_examples_hold(public):
    assert public.__doc__
    names = {"jax": jax, "jnp": jax.numpy, "optax": optax, "rgeo": rgeo}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, repr(public), None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(page.read_text())], ids=lambda page: page.name
)
def test_snippets_run(page):
    with jax.numpy_rank_promotion("allow"):
        exec("\n".join(SNIPPET.findall(page.read_text())), {"__name__": "__main__"})
