"""Switches the Grappler plugin on and off."""

import os
import threading

from tensorflow.python.framework import load_library

from graphfuse import _native, _options
from graphfuse._options import FilePath, Names, Paths

_loading = threading.Lock()


def enable(*, disable: Names = (), rules: Paths = (), dump: FilePath | None = None) -> None:
    """Fuses every graph that TensorFlow optimizes from now on, which it does on a function's or a session's first call.

    A graph that cannot be rewritten runs as it is, and the reason goes to standard error. TensorFlow has room for one
    CPU plugin, and ends the process if another is already loaded.

    Args:
        disable: Passes and rules to leave out, by name or regular expression.
        rules: Files of your own rules.
        dump: A folder that receives each graph as the plugin meets it, and after each phase.
    """
    folder = None if dump is None else os.path.abspath(dump)
    _native.configure_plugin({"disable": _options.names(disable), "rules": _options.paths(rules), "dump": folder})
    with _loading:
        # A second load ends the process, so the mark is on a module that outlives any reloading of this one.
        if not hasattr(load_library, "graphfuse_plugin"):
            load_library.load_pluggable_device_library(_native.__file__)
            load_library.graphfuse_plugin = _native.__file__


def disable() -> None:
    """Leaves the graphs that TensorFlow optimizes from now on alone. Those that are already fused stay so."""
    _native.configure_plugin(None)


def rewrites() -> dict[str, int]:
    """How often each rule and pass has fired in the plugin. It is empty until a graph has been fused."""
    return _native.plugin_rewrites()
