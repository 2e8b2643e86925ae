"""What every layer needs and none is about: compiling and caching kernels, threads, and array checks."""
