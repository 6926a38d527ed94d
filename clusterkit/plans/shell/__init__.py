"""Work out which commands a shell script would run, without running any.

A value that only a run could tell is carried along as unknown, and is an error only where a case depends on it.
"""

from clusterkit.plans.shell.scope import ASSIGNMENT, is_known, require_known, shown, unknown
from clusterkit.plans.shell.syntax import ScriptError
from clusterkit.plans.shell.walk import Command, commands

__all__ = ["ASSIGNMENT", "Command", "ScriptError", "commands", "is_known", "require_known", "shown", "unknown"]
