"""The shell's arithmetic, by way of Python's grammar."""

import ast
import operator
import re
from collections.abc import Callable

from clusterkit.plans.shell.scope import Scope, unknown, without_unset

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: abs(left) // abs(right) * (-1 if left * right < 0 else 1),
    ast.Mod: lambda left, right: abs(left) % abs(right) * (-1 if left < 0 else 1),
    ast.Pow: lambda left, right: int(left ** min(right, 64)),
    ast.LShift: lambda left, right: left << min(right, 64),
    ast.RShift: operator.rshift,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_STEP = re.compile(r"(\w+)(\+\+|--)|(\+\+|--)(\w+)")
_ASSIGNMENT = re.compile(r"(\w+) *([-+*/%]|<<|>>)?=(?!=)(.*)")


def calculate(expression: str, scope: Scope) -> str:
    """Return the value, which may be unknown. An expression that is an assignment also changes the scope."""
    expression = " ".join(expression.split())
    if step := _STEP.fullmatch(expression):
        name = step[1] or step[4]
        before = without_unset(scope.get(name)) or "0"
        scope.set(name, calculate(f"{before} {(step[2] or step[3])[0]} 1", scope))
        return before if step[1] else scope.get(name)
    if assignment := _ASSIGNMENT.fullmatch(expression):
        name, symbol, value = assignment.groups()
        scope.set(name, calculate(f"{name} {symbol} ({value})" if symbol else value, scope))
        return scope.get(name)
    try:
        in_python = expression.replace("&&", " and ").replace("||", " or ")
        return str(_value(ast.parse(in_python, mode="eval").body, scope))
    except SyntaxError, ValueError, KeyError, ZeroDivisionError, MemoryError:
        for name in re.findall(r"([A-Za-z_]\w*) *(?:\+\+|--|[-+*/%]?=(?!=))", expression):
            scope.set(name, unknown(f"$(({expression}))"))
        return unknown(f"$(({expression}))")


def _value(node: ast.expr, scope: Scope) -> int:
    match node:
        case ast.Constant(int() as number):
            value = number
        case ast.Name(name) if re.fullmatch(r"-?(0|[1-9][0-9]*)", scope.get(name)):
            value = int(scope.get(name))
        case ast.UnaryOp(ast.USub(), operand):
            value = -_value(operand, scope)
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
            value = int(_OPERATORS[type(symbol)](_value(left, scope), _value(right, scope)))
        case ast.BoolOp(symbol, operands):
            value = int((all if isinstance(symbol, ast.And) else any)(_value(each, scope) for each in operands))
        case _:
            raise ValueError("not known")
    if abs(value) >= 1 << 63:
        raise ValueError("the shell's would overflow")
    return value
