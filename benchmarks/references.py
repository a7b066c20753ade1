"""Textbook formulas for one point at a time, in mpmath. Call them inside `mp.workdps(DIGITS)`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import scipy.linalg
import scipy.optimize

DIGITS = 90
Matrix = Any
Map = Callable[[Matrix], Matrix]
Binary = Callable[[Matrix, Matrix], Any]


class Reference(NamedTuple):
    """`snap` puts a rounded point on the manifold exactly. Missing operations are `None`."""

    exp: Binary
    log: Binary | None
    dist: Binary | None
    snap: Map = lambda x: x


def to_matrix(array: Any) -> Matrix:
    return mp.matrix(np.atleast_1d(array).tolist())


def size(a: Matrix) -> Any:
    return mp.mnorm(a, "f")


def _apply(f: Callable[[Any], Any], a: Matrix) -> Matrix:
    values, vectors = mp.eigh((a + a.H) / 2)
    return vectors * mp.diag([f(value) for value in values]) * vectors.H


def _push(f: Map, x: Matrix, u: Matrix) -> Matrix:
    step = mp.mpf(10) ** (-DIGITS // 3)
    return (f(x + step * u) - f(x - step * u)) / (2 * step)


def _through(model: Reference, there: Map, back: Map, scale: Any = 1) -> Reference:
    """The geometry that `there` makes of `model`."""
    log, dist = model.log, model.dist
    assert log
    assert dist
    return Reference(
        lambda x, u: back(model.exp(there(x), _push(there, x, u))),
        lambda x, y: _push(back, there(x), log(there(x), there(y))),
        lambda x, y: scale * dist(there(x), there(y)),
    )


def _quadric(sign: int, k: float) -> Reference:
    """The sphere (sign 1) or hyperboloid (sign -1) of curvature sign * k."""
    cos, sin, acos = (mp.cos, mp.sin, mp.acos) if sign > 0 else (mp.cosh, mp.sinh, mp.acosh)

    def form(u: Matrix, v: Matrix) -> Any:
        return k * (mp.fdot(u, v) + (sign - 1) * u[0] * v[0])

    def angle(x: Matrix, y: Matrix) -> Any:
        return abs(acos(sign * form(x, y)))

    def exp(x: Matrix, u: Matrix) -> Matrix:
        t = mp.sqrt(form(u, u))
        return cos(t) * x + sin(t) / t * u

    def log(x: Matrix, y: Matrix) -> Matrix:
        return (y - cos(angle(x, y)) * x) * angle(x, y) / sin(angle(x, y))

    def snap(x: Matrix) -> Matrix:
        if sign > 0:
            return x / mp.sqrt(form(x, x))
        return mp.matrix([mp.sqrt(1 / mp.mpf(k) + size(x[1:, 0]) ** 2), *x[1:, 0]])

    return Reference(exp, log, lambda x, y: angle(x, y) / mp.sqrt(k), snap)


def sphere(radius: float = 1) -> Reference:
    return _quadric(1, 1 / mp.mpf(radius) ** 2)


def lorentz(c: float) -> Reference:
    model = _quadric(-1, c)
    # A rounded vector's time does not quite match its space part, which is taken as given.
    return model._replace(exp=lambda x, u: model.exp(x, _push(model.snap, x, u)))


def stereographic(k: float) -> Reference:
    root = mp.sqrt(abs(k))

    def there(x: Matrix) -> Matrix:
        square = k * mp.fdot(x, x)
        return mp.matrix([(1 - square) / root, *(2 * x)]) / (1 + square)

    return _through(
        _quadric(int(np.sign(k)), abs(k)), there, lambda z: z[1:, 0] / (1 + root * z[0])
    )


def _orthonormal(x: Matrix) -> Matrix:
    return x * _apply(lambda value: 1 / mp.sqrt(value), x.H * x)


def stiefel(canonical: bool) -> Reference:
    def geodesic(expm: Map, x: Matrix, u: Matrix) -> Matrix:
        """For real matrices of mpmath or of NumPy."""
        spin = (x.T @ u - u.T @ x) / 2
        if canonical:
            return expm(u @ x.T - x @ u.T - x @ spin @ x.T) @ x
        return expm(u @ x.T - x @ u.T) @ x @ expm(-spin)

    def miss(expm: Map, x: Matrix, y: Matrix, u: Matrix) -> Any:
        return np.concatenate([_entries(geodesic(expm, x, u) - y), _entries(x.T @ u + u.T @ x)])

    def log(x: Matrix, y: Matrix) -> Matrix:
        """SciPy's root, refined with its Jacobian."""
        start, end = (np.array(point.tolist(), float) for point in (x, y))
        root = scipy.optimize.least_squares(
            lambda u: miss(scipy.linalg.expm, start, end, u.reshape(start.shape)),
            (end - start).ravel(),
        )
        u = to_matrix(root.x.reshape(start.shape))
        while np.abs(left := miss(mp.expm, x, y, u)).max() > 1e-28:
            u -= to_matrix(np.linalg.lstsq(root.jac, left)[0].reshape(start.shape))
        return u

    def dist(x: Matrix, y: Matrix) -> Any:
        u = log(x, y)
        return mp.sqrt(size(u) ** 2 - canonical * size(x.T * u) ** 2 / 2)

    return Reference(lambda x, u: geodesic(mp.expm, x, u), log, dist, _orthonormal)


def _entries(a: Matrix) -> Any:
    return np.array(a.tolist(), float).ravel()


def _from_log(exp: Binary, log: Binary) -> Reference:
    return Reference(exp, log, lambda x, y: size(log(x, y)), _orthonormal)


def grassmann() -> Reference:
    def log(x: Matrix, y: Matrix) -> Matrix:
        left, tangents, right = mp.svd(y * (x.H * y) ** -1 - x, full_matrices=False)
        return left * mp.diag([mp.atan(tangent) for tangent in tangents]) * right

    return _from_log(stiefel(False).exp, log)


def rotations() -> Reference:
    def log(x: Matrix, y: Matrix) -> Matrix:
        turn = x.T * y
        return x * (turn - turn.T) / 2 * _apply(lambda c: 1 / mp.sinc(abs(mp.acos(c))), turn)

    return _from_log(stiefel(False).exp, log)


FLAT = Reference(lambda x, u: x + u, lambda x, y: y - x, lambda x, y: size(y - x))


def _relative(f: Callable[[Any], Any], x: Matrix, a: Matrix) -> tuple[Matrix, Matrix]:
    """f(x^-½ a x^-½), and that carried back to x."""
    root = _apply(mp.sqrt, x)
    inner = _apply(f, root**-1 * a * root**-1)
    return inner, root * inner * root


AFFINE = Reference(
    lambda x, u: _relative(mp.exp, x, u)[1],
    lambda x, y: _relative(mp.log, x, y)[1],
    lambda x, y: size(_relative(mp.log, x, y)[0]),
)
STEIN = Reference(
    AFFINE.exp,
    None,
    lambda x, y: mp.sqrt(mp.log(mp.det((x + y) / 2)) - mp.log(mp.det(x * y)) / 2),
)
LOG_EUCLIDEAN = _through(FLAT, lambda x: _apply(mp.log, x), lambda z: _apply(mp.exp, z))
POSITIVE = _through(FLAT, lambda x: x.apply(mp.log), lambda z: z.apply(mp.exp))


def _on_diagonal(f: Callable[[Any], Any], a: Matrix) -> Matrix:
    return a + mp.diag([f(a[i, i]) - a[i, i] for i in range(a.rows)])


LOG_CHOLESKY = _through(
    FLAT,
    lambda x: _on_diagonal(mp.log, mp.cholesky(x)),
    lambda z: _on_diagonal(mp.exp, z) * _on_diagonal(mp.exp, z).T,
)


def bures_wasserstein() -> Reference:
    def exp(x: Matrix, u: Matrix) -> Matrix:
        values, vectors = mp.eigh(x)
        push = vectors.T * u * vectors
        for i, j in np.ndindex(x.rows, x.rows):
            push[i, j] /= values[i] + values[j]
        push = vectors * push * vectors.T
        return x + u + push * x * push

    def root(x: Matrix, y: Matrix) -> Matrix:
        return x * _relative(mp.sqrt, x**-1, y)[1]

    def dist(x: Matrix, y: Matrix) -> Any:
        gap = x + y - 2 * root(x, y)
        return mp.sqrt(sum(gap[i, i] for i in range(x.rows)))

    return Reference(exp, lambda x, y: root(x, y) + root(x, y).T - 2 * x, dist)


def fixed_rank_psd() -> Reference:
    def log(x: Matrix, y: Matrix) -> Matrix:
        return y * _orthonormal(y.T * x) - x

    return Reference(FLAT.exp, log, lambda x, y: size(log(x, y)))


def correlation() -> Reference:
    """Each row of the Cholesky factor is on a sphere."""
    unit = sphere()

    def by_rows(f: Binary | None, a: Matrix, b: Matrix) -> list[Any]:
        assert f
        return [f(a[i, :].T, b[i, :].T) for i in range(1, a.rows)]

    def stack(first: int, rows: list[Matrix]) -> Matrix:
        return mp.matrix([[first] + [0] * len(rows), *map(list, rows)])

    spheres = Reference(
        lambda x, u: stack(1, by_rows(unit.exp, x, u)),
        lambda x, y: stack(0, by_rows(unit.log, x, y)),
        lambda x, y: mp.norm(by_rows(unit.dist, x, y)),
    )
    return _through(spheres, mp.cholesky, lambda z: z * z.T)


def special_linear() -> Reference:
    def exp(x: Matrix, u: Matrix) -> Matrix:
        a = x**-1 * u
        return x * mp.expm(a.T) * mp.expm(a - a.T)

    return Reference(exp, None, None, lambda x: x / mp.root(mp.det(x), x.rows))


def bounded_spectrum(low: float, high: float) -> Reference:
    """Its retraction stands in for `exp`."""

    def retract(x: Matrix, u: Matrix) -> Matrix:
        left, sizes, right = mp.svd(x + u, full_matrices=False)
        return left * mp.diag([min(max(value, low), high) for value in sizes]) * right

    return Reference(retract, None, None)


def simplex() -> Reference:
    def there(x: Matrix) -> Matrix:
        return 2 * (x / sum(x)).apply(mp.sqrt)

    return _through(sphere(2), there, lambda z: z.apply(lambda entry: entry**2 / 4))


def siegel_upper_half() -> Reference:
    """By way of the symplectic positive-definite matrices of twice the size."""

    def there(z: Matrix) -> Matrix:
        x, y, n = z.apply(mp.re), z.apply(mp.im), z.rows
        p = mp.zeros(2 * n)
        p[:n, :n], p[:n, n:], p[n:, :n], p[n:, n:] = y + x * y**-1 * x, x * y**-1, y**-1 * x, y**-1
        return p

    def back(p: Matrix) -> Matrix:
        n = p.rows // 2
        return (p[:n, n:] + 1j * mp.eye(n)) * p[n:, n:] ** -1

    return _through(AFFINE, there, back, 1 / mp.sqrt(2))


def siegel_disk() -> Reference:
    return _through(
        siegel_upper_half(),
        lambda w: 1j * (mp.eye(w.rows) + w) * (mp.eye(w.rows) - w) ** -1,
        lambda z: (z - 1j * mp.eye(z.rows)) * (z + 1j * mp.eye(z.rows)) ** -1,
    )
