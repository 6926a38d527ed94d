"""The Invoke tasks: each takes options, makes one call down, and prints."""

from invoke.collection import Collection

from clusterkit.tasks import lab, oncall, results, stages
from clusterkit.tasks.declare import task

__all__ = ["namespace", "task"]

namespace = Collection()
for module in (stages, oncall, results):
    for each in Collection.from_module(module).tasks.values():
        namespace.add_task(each)
namespace.add_collection(Collection.from_module(lab))
