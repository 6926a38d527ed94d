"""`ckit`: the same tasks as `invoke` has in a checkout."""

from invoke.program import Program

from clusterkit import __version__
from clusterkit.tasks import namespace
from clusterkit.tasks.chain import ChainExecutor

program = Program(
    name="clusterkit",
    binary="ckit",
    binary_names=["ckit"],
    version=__version__,
    namespace=namespace,
    executor_class=ChainExecutor,
)
