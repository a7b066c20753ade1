"""The max-cut example on 1,000 nodes, in float64, beside pymanopt on SciPy's sparse products.

Both start from the same vectors and stop at the same gradient norm, and both must end with a dual
bound within 1e-7 of their value. pymanopt's quicker method counts.
"""

import functools
from typing import Any

import jax
import numpy as np
import pymanopt
from scipy import sparse

import max_cut
from benchmarks.timing import Contender, compiled, race, ratio, table

SIZE, GTOL = 1000, 1e-6


@jax.enable_x64(True)
def report(rounds: int) -> str:
    graph, start = max_cut.random_graph(SIZE), max_cut.first_vectors(SIZE)
    ends = np.tile(np.arange(SIZE), len(graph)), graph.ravel()
    adjacency = sparse.csr_array((np.ones(graph.size), ends))
    # Its points are columns, and the transpose of rows is quickest for the sparse product.
    manifold = pymanopt.manifolds.Oblique(*start.T.shape)
    on_numpy = pymanopt.function.numpy(manifold)
    problem = pymanopt.Problem(
        manifold,
        on_numpy(lambda y: np.sum(y.T * (adjacency @ y.T)) / 2),
        euclidean_gradient=on_numpy(lambda y: (adjacency @ y.T).T),
        euclidean_hessian=on_numpy(lambda y, u: (adjacency @ u.T).T),
    )

    def peer(method: Any) -> np.ndarray:
        optimizer = method(min_gradient_norm=GTOL, max_iterations=10_000, verbosity=0)
        return optimizer.run(problem, initial_point=start.T).point.T

    def certified(solve: Any) -> Contender:
        def verify() -> None:
            reached, bound = max_cut.bounds(graph, solve())
            assert bound - reached < 1e-7 * bound, (reached, bound)

        return Contender(solve, verify)

    given = jax.device_put((graph, start))
    program, compiling = compiled(jax.jit(functools.partial(max_cut.relax, gtol=GTOL)), *given)
    methods = pymanopt.optimizers.TrustRegions, pymanopt.optimizers.ConjugateGradient
    runs = {"rgeo": certified(lambda: np.asarray(program(*given).x))}
    runs |= {method.__name__: certified(functools.partial(peer, method)) for method in methods}
    seconds = race(runs, min(rounds, 3))
    ours = seconds.pop("rgeo")
    name, theirs = min(seconds.items(), key=lambda item: np.median(item[1]))
    row = [f"{np.median(ours):.2f}", f"{np.median(theirs):.2f} ({name})", ratio(theirs, ours)]
    return table(["rgeo s", "pymanopt s", "speed-up", "compile s"], [[*row, f"{compiling:.1f}"]])
