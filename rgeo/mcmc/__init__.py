"""Markov chains on manifolds. Densities are with respect to the Riemannian volume.

>>> kernel = rgeo.mcmc.hmc(lambda x: 5 * x[0], rgeo.Sphere(), step_size=0.2, num_steps=4)
>>> run = rgeo.mcmc.sample(jax.random.key(0), kernel, jnp.array([1.0, 0, 0]), 2000, burn_in=100)
>>> round(float(run.positions[:, 0].mean()), 1)
0.8
"""

from rgeo.mcmc._hamiltonian import HMCState, ScaledState
from rgeo.mcmc._hmc import hmc
from rgeo.mcmc._kernel import Info, Kernel
from rgeo.mcmc._langevin import LangevinState, sghmc, sgld
from rgeo.mcmc._nuts import nuts
from rgeo.mcmc._run import Run
from rgeo.mcmc._sample import sample

__all__ = [
    "HMCState",
    "Info",
    "Kernel",
    "LangevinState",
    "Run",
    "ScaledState",
    "hmc",
    "nuts",
    "sample",
    "sghmc",
    "sgld",
]
