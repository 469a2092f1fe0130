"""The generators of calls, by family of ops. Importing a module registers its generators."""

from . import arithmetic, arrays, indexing, networks, parsing, sparse, state, strings

__all__ = ["arithmetic", "arrays", "indexing", "networks", "parsing", "sparse", "state", "strings"]
