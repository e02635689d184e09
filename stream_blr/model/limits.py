"""What other floors must know of the models before any is built. It imports neither numpy nor numba."""

MAX_FEATURES = {"exact": 256, "adaptive": 64}
