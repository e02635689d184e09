"""The mathematics of calibration: arrays in, arrays out, with no I/O and no clock. docs/model.md explains the models.

Start with `contract.py`, which is all that the engine may assume. `exact/` and `adaptive/` are the two kinds of model,
and each has a `kernel.py` whose one loop predicts a reading and then learns it. A *pair* is a reading with its
reference y. A *row* is the float64 array that holds all that one sensor has learned.

Functions under a decorator from `jit.py` are compiled by numba, and keep four rules:

- They allocate nothing. Room to work in is passed to them.
- They check no bounds. `compiled_model.py` checks the arrays first.
- Each is called with one set of types, since every other would compile it again.
- They take each sum in the order written, so reordering an expression changes the published numbers.
"""
