//! The optimize module.
