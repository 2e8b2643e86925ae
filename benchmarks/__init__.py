"""Vicinal against its fastest peers: ``python -m benchmarks [section ...] [--only SUBSTRING]``.

sections            one Markdown table each
sweep               the section that times every public name on awkward tables
race                finds the fastest of many contenders without running the hopeless ones in full
peers, contenders   every library and setting behind one interface
timing, oracle      the stopwatch, and the naive answers
amdahl, sampler     the share of a call that is serial or under the GIL
workloads, datasets what is searched
machine, blas       what it runs on

Nothing here may import NumPy: the command must choose the BLAS kernels first.
"""
