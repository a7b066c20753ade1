import os
import signal
import subprocess
import sys

import numpy as np

import sharded_table


def start(folder, processes, steps):
    options = f"--processes {processes} --steps {steps} --save-every 5".split()
    command = [sys.executable, sharded_table.__file__, "--out", folder, *options]
    # No compilation cache: with one, the resumed pair of processes hangs on JAX 0.12.
    cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=cpu)


def finish(run):
    output = run.communicate(timeout=300)[0]
    assert run.returncode == 0
    return output


def test_two_processes_resume_after_one_is_killed_and_equal_one_process(tmp_path):
    with start(tmp_path / "two", 2, 10_000) as run:
        victim = int(run.stdout.readline().split()[-1])
        assert any(line.startswith("saved step 5") for line in run.stdout)
        os.kill(victim, signal.SIGKILL)
        assert run.wait(timeout=60) == 1

    saved = (path.name for path in (tmp_path / "two" / "checkpoints").iterdir())
    last = max(int(name) for name in saved if name.isdecimal())
    assert f"resumed from step {last}" in finish(start(tmp_path / "two", 2, last + 5))
    finish(start(tmp_path / "one", 1, last + 5))
    two, one = (np.load(tmp_path / name / "table.npy") for name in ("two", "one"))
    np.testing.assert_allclose(two, one, atol=1e-6)
