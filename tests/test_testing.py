import jax.numpy as jnp
import pytest

import rgeo
from tests.cases import each


class Sloppy(rgeo.Sphere):
    """Each mistake shows in a claim that the others do not touch."""

    def retract(self, x, u):
        return super().retract(x, 0.98 * u)

    def transport(self, x, y, u):
        return u

    def hessian(self, x, egrad, ehvp, u):
        return self.project_tangent(x, ehvp)

    def log(self, x, y):
        return self.project_tangent(x, y - x)


class Steep(rgeo.Euclidean):
    def gradient(self, x, egrad):
        return 1.02 * egrad

    def parallel_transport(self, x, y, u):
        return 0.98 * u

    def dist(self, x, y):
        return jnp.sqrt((y - x) ** 2)


class Wild(rgeo.Sphere):
    def random_tangent(self, key, x):
        return 1.1 * super().random_tangent(key, x)

    def geodesic_flow(self, x, u):
        return self.exp(x, u), self.project_tangent(self.exp(x, u), u)

    def decay_update(self, x, fraction):
        return -fraction * self.log(x, self.origin(x.shape, x.dtype))

    def squared_dist(self, x, y):  # Its gradient vanishes at the antipode.
        return jnp.sum(self.log(x, y) ** 2, -1)

    def project(self, x):
        return super().project(jnp.nan_to_num(x))


class Unbent(rgeo.Manifold):
    """A sphere without exp."""

    def project(self, x):
        return x / jnp.linalg.norm(x, axis=-1, keepdims=True)

    def project_tangent(self, x, u):
        return u - x * (x * u).sum(-1, keepdims=True)

    def hessian(self, x, egrad, ehvp, u):
        return self.project_tangent(x, ehvp)


CLAIMS = {
    Sloppy: [
        "retract is right to first order",
        "transport is tangent",
        "hessian matches finite differences",
        "log undoes exp",
    ],
    Steep: [
        "gradient matches finite differences",
        "parallel_transport is an isometry",
        "dist has gradient 0 at equal points",
    ],
    Wild: [
        "random_tangent has variance 1",
        "geodesic_flow gives exp's velocity",
        "decay_update is 0, or heads for the origin",
        "squared_dist's gradient has length 2 dist",
        "project does not hide",
    ],
    Unbent: ["hessian is the one that the metric gives"],
}


@each("manifold", {cls.__name__: cls for cls in CLAIMS}, ["Unbent", "Steep"])
def test_planted_mistakes_are_named(manifold):
    with pytest.raises(AssertionError) as failure:
        rgeo.testing.check_manifold(manifold(), (2, 4))
    assert [claim for claim in CLAIMS[manifold] if f"- {claim}" not in str(failure.value)] == []


@pytest.mark.parametrize("name", ["float16", "float64"])
def test_a_dtype_that_it_cannot_work_in_is_refused(name):
    with pytest.raises(ValueError, match=name):
        rgeo.testing.check_manifold(rgeo.Sphere(), (3,), name)
