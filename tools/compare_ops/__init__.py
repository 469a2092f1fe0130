"""Makes seeded random calls of every op, and holds graphfuse's results, errors and inference against TensorFlow."""
