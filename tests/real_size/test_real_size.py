import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("program", ["matrices", "eager_loop", "tables"])
def test_a_job_at_real_size_ends_in_time_with_the_right_answer(program):
    command = [sys.executable, "-m", "tests.real_size.programs", program]
    # Far more than any needs. It is there to end a deadlock.
    subprocess.run(command, cwd=ROOT, env=os.environ | {"XLA_FLAGS": ""}, check=True, timeout=180)
