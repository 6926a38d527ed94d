"""The Invoke tasks: each takes options, makes one call down, and prints."""

from invoke.collection import Collection

from clusterkit.tasks import lab, oncall, results, stages

namespace = Collection()
for module in (stages, oncall, results):
    for task in Collection.from_module(module).tasks.values():
        namespace.add_task(task)
namespace.add_collection(Collection.from_module(lab))
