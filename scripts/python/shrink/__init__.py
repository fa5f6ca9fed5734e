"""Splits a WebAssembly module into parts, and rewrites them so that gzip compresses them better.

No step changes what the code computes. Most only rename, renumber or reorder, so that code which
does alike things is made of the same bytes, and lies within the 32 kB that gzip looks back.
"""
