"""Makes the benchmark's models with seeded weights, feeds and answers. Needs TensorFlow 2.15 and DeepCTR."""

import os

# The answers come from TensorFlow's own kernels, whatever the CPU.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
