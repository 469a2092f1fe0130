//! Reading and combining the rows of embedding tables.
