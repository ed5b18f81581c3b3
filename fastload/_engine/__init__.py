"""One engine for every format: descriptions, rows and conversions in; filled arrays out.

A `Reader` gives each `Table` (files joined along the record axis) a `Sink` to fill. The table cuts
the work into jobs for the kernels, and runs them on threads.
"""
