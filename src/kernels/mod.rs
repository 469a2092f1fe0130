//! Arithmetic on slices. Nothing here knows of graphs or tensors.
