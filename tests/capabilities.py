"""The manual's table of which manifold has which operation. `python -m tests.capabilities`."""

import numpy as np

import rgeo
from benchmarks.timing import table
from rgeo.manifolds._core.manifold import has

OPERATIONS = ("exp", "log", "dist", "parallel_transport")
# Each row's label, its manifolds, and the shape of a point.
ROWS = {
    "Euclidean": ([rgeo.Euclidean()], ()),
    "Symmetric, Skew": ([rgeo.Symmetric(), rgeo.Skew()], (2, 2)),
    "Sphere": ([rgeo.Sphere()], (2,)),
    "PoincareBall, Lorentz, Stereographic": (
        [rgeo.PoincareBall(), rgeo.Lorentz(), rgeo.Stereographic()],
        (2,),
    ),
    "Stiefel": ([rgeo.Stiefel(), rgeo.Stiefel("canonical")], (3, 2)),
    "GeneralizedStiefel": ([rgeo.GeneralizedStiefel(np.eye(3))], (3, 2)),
    "Grassmann": ([rgeo.Grassmann()], (3, 2)),
    "SpecialOrthogonal, SpecialEuclidean": (
        [rgeo.SpecialOrthogonal(), rgeo.SpecialEuclidean()],
        (3, 3),
    ),
    "SpecialLinear": ([rgeo.SpecialLinear()], (2, 2)),
    "BoundedSpectrum": ([rgeo.BoundedSpectrum(0.5, 2.0)], (3, 2)),
    "FixedRank": ([rgeo.FixedRank((2, 2))], (4, 1)),
    "FixedRankPSD": ([rgeo.FixedRankPSD()], (3, 2)),
    'SPD("affine"), SPD("log_euclidean"), SPD("log_cholesky")': (
        [rgeo.SPD(), rgeo.SPD("log_euclidean"), rgeo.SPD("log_cholesky")],
        (2, 2),
    ),
    'SPD("bures_wasserstein")': ([rgeo.SPD("bures_wasserstein")], (2, 2)),
    'SPD("stein")': ([rgeo.SPD("stein")], (2, 2)),
    "Correlation": ([rgeo.Correlation()], (2, 2)),
    "Positive, Simplex": ([rgeo.Positive(), rgeo.Simplex()], (2,)),
    "Birkhoff": ([rgeo.Birkhoff()], (2, 2)),
    "SiegelUpperHalf, SiegelDisk": ([rgeo.SiegelUpperHalf(), rgeo.SiegelDisk()], (2, 2)),
}


def cells(m, shape):
    def holds(dtype):
        try:
            m.validate(shape, dtype)
        except ValueError:
            return False
        return True

    def mark(name):
        return "yes" if has(m, name) else "iterates" if has(m, name, iterative=True) else "no"

    kinds = {"real": "float32", "complex": "complex64"}
    return ", ".join(kind for kind in kinds if holds(kinds[kind])), *map(mark, OPERATIONS)


def markdown():
    rows = []
    for label, (manifolds, shape) in ROWS.items():
        (shared,) = {cells(m, shape) for m in manifolds}
        rows.append([", ".join(f"`{name}`" for name in label.split(", ")), *shared])
    return table(["manifold", "entries", *(f"`{name}`" for name in OPERATIONS)], rows)


if __name__ == "__main__":
    print(markdown())
