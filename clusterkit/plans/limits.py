"""How large a plan may become. Inheritance and matrices multiply what its file holds."""

from clusterkit.errors import InputError
from clusterkit.plans.document import MAX_VALUES
from clusterkit.plans.model import Case

MAX_TEXT = 32 << 20


class SizeLimit:
    """Counts cases as they are made, so that too large a plan is refused before it fills the memory."""

    def __init__(self) -> None:
        self._values = self._text = 0

    def admit(self, case: Case) -> Case:
        names = [*case.env, *case.debug_env]
        values = [*case.env.values(), *case.debug_env.values(), *case.unset, *case.args, *case.mpi_args]
        values += case.binary_dirs
        self._values += len(values)
        self._text += sum(map(len, [*names, *values, case.suite, case.name, case.binary]))
        if self._values > MAX_VALUES:
            raise InputError(f"the cases have more than the limit of {MAX_VALUES:,} variables and arguments in all")
        if self._text > MAX_TEXT:
            raise InputError(f"the cases have more than the limit of {MAX_TEXT >> 20} MB of text in all")
        return case
