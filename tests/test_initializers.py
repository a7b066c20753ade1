import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo import initializers
from tests.cases import each, same_bits

KEY = jax.random.key(0)


@each("manifold", {"sphere": rgeo.Sphere(), "birkhoff": rgeo.Birkhoff()}, ["sphere"])
@pytest.mark.parametrize(
    "make",
    [
        initializers.random,
        initializers.origin,
        initializers.near_origin,
        lambda m: initializers.projected(m, jax.nn.initializers.lecun_normal()),
    ],
)
def test_starts_on_the_manifold_in_the_dtype_asked_for(make, manifold):
    rgeo.check(make(manifold)(KEY, (5, 5)), manifold)
    assert jax.eval_shape(lambda: make(manifold)(KEY, (5, 5), jnp.bfloat16)).dtype == jnp.bfloat16


def test_near_origin_has_the_given_deviation_in_the_metric():
    lorentz = rgeo.Lorentz(0.5)
    x = initializers.near_origin(lorentz, 0.01)(KEY, (4000, 6))
    np.testing.assert_allclose(np.mean(lorentz.dist_origin(x) ** 2), 5e-4, rtol=0.04)


def test_the_key_decides_the_draw():
    init = initializers.random(rgeo.Sphere())
    assert same_bits(init(KEY, (5, 5)), init(KEY, (5, 5)))
    assert not same_bits(init(KEY, (5, 5)), init(jax.random.key(1), (5, 5)))


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="needs a manifold"):
        initializers.random(rgeo.Sphere)
    with pytest.raises(ValueError, match="scale"):
        initializers.near_origin(rgeo.Sphere(), -1)
