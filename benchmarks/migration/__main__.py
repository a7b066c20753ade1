"""Prints where each peer agrees with rgeo, in float64: python -m benchmarks.migration"""

import warnings

import jax

from benchmarks.migration import from_geoopt, from_pymanopt
from benchmarks.timing import table

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    for name, peer in (("geoopt", from_geoopt), ("pymanopt", from_pymanopt)):
        header = [name, "agrees", "differs", f"only in {name}", "only in rgeo"]
        print(table(header, list(peer.rows())), end="\n\n", flush=True)
