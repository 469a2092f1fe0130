"""Times graphfuse beside the engines that its users would otherwise pick.

Every engine has its own process on the same cores, and they take turns, in a rotating order, for several rounds. A
figure is the median of the rounds' medians, and is shown only if the engine's outputs match the recorded ones.

Peers get their best float32 footing: shapes fixed to the feed's where they allow it, and the fastest of several
set-ups. They are called from Python, which adds a few microseconds for each input.
"""
