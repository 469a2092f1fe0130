"""Makes seeded random calls of every op, and holds graphfuse's results, errors and inference against TensorFlow."""

import os

# oneDNN's kernels depart from TensorFlow's own in their errors and in what they make of NaN.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
