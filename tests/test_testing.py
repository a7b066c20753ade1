import jax.numpy as jnp
import pytest

import rgeo


class Slow(rgeo.Sphere):
    def retract(self, x, u):
        return super().retract(x, 0.98 * u)


class Steep(rgeo.PoincareBall):
    def gradient(self, x, egrad):
        return egrad * (1 - jnp.sum(x * x, -1, keepdims=True)) / 2


class Lazy(rgeo.Sphere):
    def transport(self, x, y, u):
        return u


class Shrinking(rgeo.Sphere):
    def parallel_transport(self, x, y, u):
        return self.project_tangent(y, u)


class Chord(rgeo.Sphere):
    def log(self, x, y):
        return self.project_tangent(x, y - x)


class Flat(rgeo.Sphere):
    def hessian(self, x, egrad, ehvp, u):
        return self.project_tangent(x, ehvp)


class Kinked(rgeo.Euclidean):
    def dist(self, x, y):
        return jnp.sqrt((y - x) ** 2)


class Wild(rgeo.Sphere):
    def random_tangent(self, key, x):
        return 1.1 * super().random_tangent(key, x)

    def geodesic_flow(self, x, u):
        return self.exp(x, u), self.project_tangent(self.exp(x, u), u)

    def decay_update(self, x, fraction):
        return -fraction * self.log(x, self.origin(x.shape, x.dtype))


class Careless(rgeo.Sphere):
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


@pytest.mark.parametrize(
    ("manifold", "claim"),
    [
        (Slow(), "retract is right to first order"),
        (Steep(), "gradient matches finite differences"),
        (Lazy(), "transport is tangent"),
        (Shrinking(), "parallel_transport is an isometry"),
        (Chord(), "log undoes exp"),
        (Flat(), "hessian matches finite differences"),
        (Wild(), "(?s)random_tangent has variance 1.*flow gives exp's velocity.*heads for the"),
        (Unbent(), "hessian is the one that the metric gives"),
        (Careless(), "(?s)length 2 dist.*project does not hide"),
        (Kinked(), "dist has gradient 0 at equal points"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_planted_mistake_is_named(manifold, claim):
    with pytest.raises(AssertionError, match=claim):
        rgeo.testing.check_manifold(manifold, (2, 4))


@pytest.mark.parametrize("name", ["float16", "float64"])
def test_a_dtype_that_it_cannot_work_in_is_refused(name):
    with pytest.raises(ValueError, match=name):
        rgeo.testing.check_manifold(rgeo.Sphere(), (3,), name)
