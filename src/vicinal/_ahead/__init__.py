"""Compiling kernels ahead of their first use, for a wheel and for `vicinal compile`.

calls    ordinary calls of the public interface, which find the kernels by needing them
workers  processes that make those calls, compiling for one vector level
"""
