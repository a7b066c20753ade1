"""Compiles every program with the real TPU compiler, which needs no TPU: `make tpu-check`."""

import argparse
import os
import socket
import sys
import time

import jax
from jax.experimental import topologies

from tests.accelerators.programs import PROGRAMS, REAL

# With these, libtpu has nothing to ask a cloud's metadata service.
SETTINGS = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_LOG_DIR": "disabled",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}


def compile_all(programs, real, device):
    """Prints a line for each program, and gives the names of those that failed."""
    sharding, failed = jax.sharding.SingleDeviceSharding(device), []
    for name, program in programs.items():
        # The name goes first, because some faults abort the compiler and the process with it.
        print(name, real, end=": ", flush=True)
        start = time.perf_counter()
        try:
            with jax.enable_x64(real == "float64"):
                f, args = program(real)
                types = jax.tree.map(
                    lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), args
                )
                jax.jit(f).lower(*types).compile()
            print(f"{time.perf_counter() - start:.1f} s")
        except Exception as error:
            print(f"FAILED with {type(error).__name__}: {str(error)[:400]}")
            failed.append(name)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="", help="only programs with this in their name")
    part = parser.parse_args().part
    if not any(part in name for name in PROGRAMS):
        parser.error(f"No program has {part!r} in its name. They are {', '.join(PROGRAMS)}.")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("libtpu must not reach a network. Run this by `make tpu-check`.")
    os.environ.update(SETTINGS)
    device = topologies.get_topology_desc("v5e:2x2", "tpu").devices[0]
    tried = failed = 0
    for real, programs in {"float32": PROGRAMS, "float64": REAL}.items():
        chosen = {name: program for name, program in programs.items() if part in name}
        tried, failed = tried + len(chosen), failed + len(compile_all(chosen, real, device))
    print(f"{tried - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
