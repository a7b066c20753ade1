import jax
import numpy as np
import pytest

import rgeo
from rgeo import ManifoldParameter

X, SPHERE = np.array([0.0, 2.0], "float32"), rgeo.Sphere()


def test_split_gives_plain_arrays_and_their_patterns():
    params, manifolds = rgeo.split({"a": [ManifoldParameter(X, SPHERE), X], "b": None})
    assert params["a"][0] is X
    assert manifolds == {"a/0": SPHERE}
    np.testing.assert_array_equal(rgeo.project(params, manifolds)["a"], [[0, 1], [0, 2]])


def test_a_parameter_may_be_the_whole_tree_and_cross_jit():
    params, manifolds = rgeo.split(jax.jit(lambda x: ManifoldParameter(x, SPHERE))(X))
    assert manifolds == SPHERE
    np.testing.assert_array_equal(params, X)


def test_a_neighbour_whose_name_has_a_slash_stays_euclidean():
    params, manifolds = rgeo.split({"a": ManifoldParameter(X, SPHERE), "a/b": X})
    np.testing.assert_array_equal(rgeo.project(params, manifolds)["a/b"], X)


def test_declaring_again_needs_the_same_manifold():
    inner = ManifoldParameter(X, SPHERE)
    assert ManifoldParameter(inner, rgeo.Sphere()).value is X
    for value in (inner, {"w": inner}):
        with pytest.raises(ValueError, match=r"on Sphere.*already.*PoincareBall"):
            ManifoldParameter(value, rgeo.PoincareBall())


def test_an_unsplit_tree_is_refused():
    with pytest.raises(ValueError, match=r"'w'.*rgeo.split"):
        rgeo.sgd(0.1, {}).init({"w": ManifoldParameter(X, SPHERE)})
