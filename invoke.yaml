# The executor shares options across a chain, and runs teardown after a failure.
tasks:
  executor_class: clusterkit.tasks.chain.ChainExecutor
