"""What every layer needs and none is about: compiling and caching kernels, threads, and array checks."""

import os

# Read once, as OpenMP does. joblib sets it for its workers; Dask's LocalCluster does too, but in its caller as well.
OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS", "")
