"""Runs plans: the C library, its Python loader, and devices through PyOpenCL."""
