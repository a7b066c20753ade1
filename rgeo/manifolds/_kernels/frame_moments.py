"""A gradient's way into a buffer of orthonormal matrices, in three products at most.

Projecting is linear, so gradient and buffer are mixed first and projected once. The gradient's
length follows from the small matrix of its inner products with the point.
"""

from jax import Array

from rgeo._numerics.linalg import matrix_squares, skew, symmetric
from rgeo._numerics.polar import gram, mix
from rgeo._numerics.shortcuts import checked, keeps_its_digits
from rgeo.manifolds._forms import form
from rgeo.manifolds._moments import MOMENT_METHODS, Mix, Moments, Wanted, accumulate
from rgeo.manifolds._orthonormal import Orthonormal
from rgeo.manifolds.grassmann import Grassmann
from rgeo.manifolds.special_orthogonal import SpecialOrthogonal
from rgeo.manifolds.stiefel import Stiefel


@form(accumulate, Stiefel, Grassmann, SpecialOrthogonal, stands_for=MOMENT_METHODS)
def _on_frames(
    manifold: Orthonormal, x: Array, g: Array, m: Array, weights: Mix, wanted: Wanted
) -> Moments:
    along, mixed = gram(x, g), weights(m, g)
    is_canonical = isinstance(manifold, Stiefel) and manifold.metric == "canonical"
    if is_canonical:  # Its gradient turns twice as much as the projection does.
        normal = symmetric(gram(x, mixed)) - weights.new * skew(along)
        buffer = mixed - mix(x, normal)
    else:
        buffer = manifold.project_tangent(x, mixed)
    gradient = manifold.gradient(x, g)
    if not wanted.squares:
        return Moments(buffer, buffer, gradient)

    turning = 0 if isinstance(manifold, Grassmann) else 2 if is_canonical else 1
    squares = turning / 4 * _squares(along - along.mT)
    if x.shape[-2] != x.shape[-1]:
        total = _squares(g)
        squares += total - _squares(along)
        squares = checked(
            keeps_its_digits(squares, total),
            squares,
            lambda: manifold.inner(x, u := manifold.gradient(x, g), u),
        )
    return Moments(buffer, buffer, gradient, squares)


def _squares(a: Array) -> Array:
    return matrix_squares(a)[..., 0, 0]
