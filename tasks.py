from clusterkit.tasks import namespace

__all__ = ["namespace"]
