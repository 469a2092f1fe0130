"""Exports small models as Estimator, Keras 2 and Keras 3 users do, and records TensorFlow's answers for them."""
