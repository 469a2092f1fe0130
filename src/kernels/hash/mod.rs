//! The string hashes that TensorFlow buckets features with.
