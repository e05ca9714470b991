"""Record what a GPU gives for every probe: `python -m tests.atoms.record FILE`."""

import sys

import numpy as np

from tests.atoms import conv_probes, mma_probes, sparse_probes  # noqa: F401 (they register their probes)
from tests.atoms.probes import PROBES, output
from tests.support import Gpu
from warpsmith.runtime.cuda import gpu

if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], card=gpu(0).name, **{name: output(Gpu(), name) for name in PROBES})
