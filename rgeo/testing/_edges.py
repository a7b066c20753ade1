"""Claims about the inputs on which geometry usually goes wrong."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from rgeo.manifolds._core.shapes import has_boundary
from rgeo.testing._probe import Claims, Probe, equal, size


def _cut_locus(m: Probe) -> Claims:
    is_search = not m.has("log", iterative=False)
    if is_search:
        far = np.roll(m.x, 1, 0)
        u = m.log(m.x, far)
        gap = np.where(np.isnan(u), 0, m.exp(m.x, np.nan_to_num(u)) - far)
        yield "log reaches a far point, or is NaN", m.small(size(gap) / size(far))
    ends = [m.y] if is_search or has_boundary(m.manifold) else _far_points(m)
    lengths, gains = [], []
    for x, y in [pair for end in ends for pair in ((m.x, end), (end, m.x))]:
        dist, slope = m.dist(x, y), m.gradient(y, np.conj(m.squared_dist(x, y, mode="grad")))
        scale = np.maximum(dist, m.increment)
        lengths.append((m.norm(y, slope) / 2 - dist) / scale)
        gains.append((m.dist(x, m.retract(y, -slope / 128)) - dist * (1 - 1 / 128)) / scale)
    yield "squared_dist's gradient has length 2 dist up to the cut locus", m.roughly_small(lengths)
    yield "a step against that gradient shortens the distance", (float(np.max(gains)), 1e-3)


def _far_points(m: Probe) -> list[np.ndarray]:
    """Points along `u` near where it stops being the shortest way, and -x if that is a point."""
    usual = m.dist(m.x, np.roll(m.x, 1, 0))

    def at(t: np.ndarray) -> np.ndarray:
        return m.exp(m.x, m.spread(t) * m.u)

    short, long = np.zeros_like(usual), np.full_like(usual, 3 * usual.mean())
    is_cut = m.dist(m.x, at(long)) < 0.9 * long
    for _ in range(np.finfo(usual.dtype).nmant if is_cut.any() else 0):
        middle = (short + long) / 2
        beyond = m.dist(m.x, at(middle)) < middle * (1 - 32 * m.epsilon)
        short, long = np.where(beyond, short, middle), np.where(beyond, middle, long)
    ends = [at(np.where(is_cut, short * (1 - gap), usual)) for gap in (3e-4, 3e-5, 0)]
    return [*ends, -m.x] if np.all(m.residual(-m.x) <= 500 * m.epsilon) else ends


def _half_precision(m: Probe) -> Claims:
    if np.iscomplexobj(m.x):
        return
    x, rounding = m.x.astype(jnp.bfloat16), float(jnp.finfo(jnp.bfloat16).eps)
    scale = np.abs(m.x).max()
    y = m.take_step(x, (m.u * (scale * rounding / 64 / np.abs(m.u).max())).astype(x.dtype))
    moved = np.abs(y.astype(float) - x.astype(float)).max() / scale
    yield "a tiny step in bfloat16 moves by a rounding at most", (float(moved), 2 * rounding)
    yield "and lands", (float(m.residual(y.astype(m.x.dtype)).max()), 2 * rounding)


def _not_finite(m: Probe) -> Claims:
    steps = ["retract", "take_step", *(["exp"] if m.has("exp") else [])]
    for name in ("project", *steps):
        call, hidden, spoilt = getattr(m, name), [], []
        given = (m.x,) if name == "project" else (m.x, m.step * m.u)
        for bad in (np.nan, np.inf, -np.inf):
            for place in (0, -1):
                last = given[-1].copy()
                last.reshape(len(last), -1)[0, place] = bad
                found = call(*given[:-1], last)
                hidden.append(np.isfinite(found[0]).all())
                spoilt.append(m.same(found[1:], call(*given)[1:])[0])
        yield f"{name} does not hide an entry that is not finite", equal(np.sum(hidden), 0)
        yield f"{name} keeps that from the other points", m.small(spoilt)


# Each group of claims, and the operations that it needs.
GROUPS: dict[Callable[[Probe], Claims], tuple[str, ...]] = {
    _cut_locus: ("exp", "log"),
    _half_precision: (),
    _not_finite: (),
}
