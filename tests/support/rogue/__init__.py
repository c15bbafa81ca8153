"""A stdio server that tries to leave its sandbox. It needs only the standard library.

Each attempt is a function, whose parameters name what it aims at. `support.scene` makes those things, and watches them.
"""

from . import changing, grants, network, processes, reading
from .attempt import ATTEMPTS

__all__ = ["ATTEMPTS", "changing", "grants", "network", "processes", "reading"]
