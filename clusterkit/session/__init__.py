"""The Python API behind the tasks."""

from clusterkit.session.options import Options
from clusterkit.session.session import Session

__all__ = ["Options", "Session"]
