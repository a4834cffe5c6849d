import os
import subprocess
import sys

import pytest

os.environ |= {"JAX_PLATFORMS": "tessera,cpu", "JAX_NUM_CPU_DEVICES": "4"}


@pytest.fixture
def mesh():
    import jax
    import numpy as np

    return jax.sharding.Mesh(np.array(jax.devices())[[2, 0, 3, 1]].reshape(2, 2), ("x", "y"))


@pytest.fixture
def in_new_process(tmp_path):
    def run(code, **settings):
        line = [sys.executable, "-c", f"import jax, jax.numpy as jnp, numpy as np\n{code}"]
        done = subprocess.run(
            line, env=os.environ | settings, cwd=tmp_path, capture_output=True, text=True, check=False
        )
        return done.stdout.strip() if done.returncode == 0 else f"exit {done.returncode}: {done.stderr}"

    return run
