"""Follow a script's branches, loops and functions, and list the programs that it starts."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tree_sitter import Node

from clusterkit.errors import InputError
from clusterkit.plans.shell import builtins, conditions
from clusterkit.plans.shell.arithmetic import calculate
from clusterkit.plans.shell.scope import ARGUMENTS, Scope, is_known, unknown
from clusterkit.plans.shell.syntax import ScriptError, line_of, parse, text
from clusterkit.plans.shell.words import Expander

Status = bool | None  # whether a command succeeded; None if that cannot be known
Step = Callable[[], Status]

_MOST_STEPS = 50_000
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z)?sh")


@dataclass(frozen=True)
class Command:
    line: int
    words: Sequence[str]
    env: Mapping[str, str]  # what the script has exported, with the assignments before the command
    folder: str = ""
    depends_on: int | None = None  # the line that decides whether it runs, or how often, if that cannot be known
    stdin: str = ""  # its here-document


class _Jump(Exception):
    """exit, return, break or continue."""


def commands(script: str, inherited: Mapping[str, str], arguments: Sequence[str] = ()) -> list[Command]:
    """Raise ScriptError, which has the line, for what cannot be read."""
    walk = _Walk(Scope(inherited, {ARGUMENTS: tuple(arguments)}))
    try:
        with walk.catching("exit", "return", "break", "continue"):
            walk.run(parse(script))
    except ScriptError:
        raise
    except InputError as error:
        raise ScriptError(walk.line, str(error)) from None
    except RecursionError:
        raise ScriptError(walk.line, "blocks or functions are nested too deeply") from None
    return walk.found


class _Walk(Expander):
    def __init__(self, scope: Scope) -> None:
        self.scope, self.line = scope, 1
        self.found: list[Command] = []
        self._functions: dict[str, Node] = {}
        self._locals: list[dict[str, tuple[str, ...]]] = []  # the values that each running function has hidden
        self._doubt: int | None = None
        self._possible_jumps: list[tuple[str, Scope, int]] = []
        self._steps = 0
        self._outer_line: int | None = None  # of the `eval` or `sh -c` whose text is being read

    def run(self, node: Node, redirects: Sequence[Node] = ()) -> Status:
        self.line, self._steps = self._outer_line or line_of(node), self._steps + 1
        if self._steps > _MOST_STEPS:
            raise InputError(f"the script takes more than the limit of {_MOST_STEPS:,} steps")
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "command":
                return self._command(node, redirects)
            case "redirected_statement":
                outer = node.children_by_field_name("redirect")
                return self.run(parts[0], outer) if node.child_by_field_name("body") else True
            case "variable_assignment":
                self._assign(node)
                return None if re.search(r"\$\((?!\()|`", text(node)) else True
            case "declaration_command" | "unset_command":
                self._declare(node.children[0].type, parts)
            case "test_command":
                return self._test(node)
            case "negated_command":
                return conditions.negated(self.run(parts[0], redirects))
            case "compound_statement" if node.children[0].type == "((":
                return _is_true(self.arithmetic(node))
            case "list":
                return self._and_or(node, parts, redirects)
            case "pipeline":
                return [self._apart(partial(self.run, part, redirects if part == parts[-1] else ())) for part in parts][
                    -1
                ]
            case "subshell":
                return self._apart(partial(self._run_all, parts))
            case "if_statement":
                return self._if(node.children)
            case "case_statement":
                return self._case(self.value(parts[0]), parts[1:])
            case "for_statement":
                self._for(node)
            case "while_statement" | "c_style_for_statement":
                self._while(node)
            case "function_definition":
                if self._doubt and text(parts[0]) in self._functions:
                    raise InputError(f"which {text(parts[0])} is meant depends on line {self._doubt}")
                self._functions[text(parts[0])] = parts[1]
            case _:
                return self._run_all(parts)
        return True

    def output_of(self, substitution: Node) -> str:
        before, parts = len(self.found), substitution.named_children
        self._apart(partial(self._run_all, parts))
        is_one_command = len(self.found) == before + 1 and [part.type for part in parts] == ["command"]
        printed = builtins.output(self.found[-1].words) if is_one_command and not self.found[-1].depends_on else None
        return unknown(text(substitution).strip()) if printed is None else printed

    @contextmanager
    def catching(self, *jumps: str) -> Iterator[None]:
        """End these jumps here. After one that may have been taken, only what both ways agree on is known."""
        doubt, earlier = self._doubt, len(self._possible_jumps)
        try:
            yield
        except _Jump as jump:
            if jump.args[0] not in jumps:
                raise
        finally:
            for possible in [each for each in self._possible_jumps[earlier:] if each[0] in jumps]:
                self.scope = self.scope.either(*possible[1:])
                self._possible_jumps.remove(possible)
            self._doubt = doubt

    def _run_all(self, nodes: Sequence[Node]) -> Status:
        statuses = [self.run(node) for node in nodes if node.is_named and node.type != "comment"]
        return statuses[-1] if statuses else True

    def _apart(self, step: Step) -> Status:
        """Run as a subshell, whose variables are lost."""
        outer, self.scope, status = self.scope, self.scope.copy(), None
        with self.catching("exit", "return", "break", "continue"):
            status = step()
        self.scope = outer
        return status

    def _choose(self, condition: Status, if_true: Step, if_false: Step) -> Status:
        """Take the branch, or both. One that exits is a guard: the script is read as it runs when it goes on."""
        if condition is not None:
            return if_true() if condition else if_false()
        line, before, doubt = self.line, self.scope, self._doubt
        ends: list[tuple[Scope, Status]] = []
        for branch in (if_true, if_false):
            self.scope, self._doubt = before.copy(), doubt or line
            try:
                status = branch()
                ends.append((self.scope, status))
            except _Jump as jump:
                self._possible_jumps += [] if jump.args[0] == "exit" else [(jump.args[0], self.scope, line)]
        self._doubt = doubt
        if not ends:
            raise _Jump(self._possible_jumps[-1][0] if self._possible_jumps else "exit")
        self.scope = ends[0][0].either(ends[-1][0], line)
        return ends[0][1] if ends[0][1] == ends[-1][1] else None

    def _and_or(self, node: Node, parts: Sequence[Node], redirects: Sequence[Node]) -> Status:
        first, second = self.run(parts[0]), partial(self.run, parts[1], redirects)
        if any(child.type == "&&" for child in node.children):
            return self._choose(first, second, lambda: False)
        return self._choose(first, lambda: True, second)

    def _if(self, nodes: Sequence[Node]) -> Status:
        """`nodes` begin with `if` or `elif`."""
        kinds = [node.type for node in nodes]
        then = kinds.index("then")
        end = next((index for index, kind in enumerate(kinds) if kind in ("elif_clause", "else_clause")), len(nodes))

        def otherwise() -> Status:
            if end == len(nodes):
                return True
            clause = nodes[end].children
            return self._if([*clause, *nodes[end + 1 :]]) if kinds[end] == "elif_clause" else self._run_all(clause)

        return self._choose(self._run_all(nodes[:then]), partial(self._run_all, nodes[then:end]), otherwise)

    def _case(self, word: str, items: Sequence[Node]) -> Status:
        if not items:
            return True
        if items[0].child_by_field_name("fallthrough"):
            raise ScriptError(line_of(items[0]), "a case that falls through cannot be read")
        patterns = items[0].children_by_field_name("value")
        is_match = conditions.any_of(conditions.matches(word, self.pattern(pattern)) for pattern in patterns)
        body = [child for child in items[0].children if child not in patterns]
        return self._choose(is_match, partial(self._run_all, body), partial(self._case, word, items[1:]))

    def _for(self, node: Node) -> None:
        name, body, listed = text(node.named_children[0]), node.named_children[-1], node.children_by_field_name("value")
        values = self.words(listed) if listed else self.scope.items(ARGUMENTS)
        if not all(is_known(value) and not re.search(r"[*?]", value) for value in values):
            self.scope.set(name, unknown(f"${name}, which depends on line {self.line}"))
            self._some_times(partial(self.run, body))
            return
        with self.catching("break"):
            for value in values:
                self.scope.set(name, value)
                with self.catching("continue"):
                    self.run(body)

    def _while(self, node: Node) -> None:
        def calculated(field: str) -> list[str]:
            parts = (part for part in node.children_by_field_name(field) if part.is_named)
            return [calculate(self.with_expansions(part, part.start_byte, part.end_byte), self.scope) for part in parts]

        def goes_on() -> Status:
            if node.type == "c_style_for_statement":
                return _is_true(["1", *calculated("condition")][-1])
            status = self._run_all(node.children_by_field_name("condition"))
            return conditions.negated(status) if node.children[0].type == "until" else status

        def one_pass() -> Status:
            with self.catching("continue"):
                self.run(node.named_children[-1])
            return bool(calculated("update"))

        calculated("initializer")
        with self.catching("break"):
            earlier = len(self._possible_jumps)
            while (status := goes_on()) and len(self._possible_jumps) == earlier:
                before, line = self.scope.copy(), self.line
                one_pass()
                if self.scope == before and len(self._possible_jumps) == earlier:  # so it never ends
                    self.line = line
                    self._some_times(one_pass)
                    raise _Jump("exit")
            if status is not False:
                self._some_times(one_pass)

    def _some_times(self, one_pass: Step) -> None:
        """Run a loop's body for an unknown number of passes: whatever it changes is then unknown."""
        line = self.line
        for _ in range(2):  # the second pass carries on what the first has made unknown
            with self.catching("break", "continue"):
                self.line = line
                self._choose(None, one_pass, lambda: True)

    def _test(self, node: Node) -> Status:
        """Flatten it to words, since the parser's tree for a test has the wrong precedence."""
        is_double = node.children[0].type == "[["
        words: list[str] = []

        def add(part: Node) -> None:
            if part.type.endswith("_expression") and part.type != "brace_expression":
                for child in part.children:
                    add(child)
            elif is_double:
                words.append(self.pattern(part) if words[-1:] in (["="], ["=="], ["!="]) else self.value(part))
            else:
                words.extend(self.words([part]))

        if node.children[0].type == "((":
            return _is_true(self.arithmetic(node))
        for part in node.children[1:-1]:
            add(part)
        return conditions.holds(words, with_patterns=is_double)

    def _assign(self, node: Node) -> str:
        """Return the variable's name."""
        target, operator, *given = node.children
        name, kept = text(target).partition("[")[0], operator.type == "+="
        earlier = self.scope.items(name) if kept else ()
        if target.type == "subscript" or any(text(part).startswith("[") for each in given for part in each.children):
            self.scope.set(name, unknown(f"${name}, whose items are set one by one"))
        elif given and given[0].type == "array":
            listed = [part for part in given[0].named_children if part.type != "comment"]
            self.scope.set(name, *earlier, *self.words(listed))
        else:
            self.scope.set(name, "".join([*earlier[:1], *map(self.value, given)]), *earlier[1:])
        return name

    def _declare(self, keyword: str, parts: Sequence[Node]) -> None:
        flags = "".join(text(part) for part in parts if text(part).startswith("-"))
        for part in (part for part in parts if not text(part).startswith("-") and "f" not in flags):
            if keyword in ("local", "declare", "typeset") and self._locals and "g" not in flags:
                hidden = re.split(r"\W", text(part))[0]
                self._locals[-1].setdefault(hidden, self.scope.items(hidden))
            words = [self._assign(part)] if part.type == "variable_assignment" else self.words([part])
            for word in words:
                builtins.declare(keyword, flags, word, self.scope, self.line)

    def _command(self, node: Node, redirects: Sequence[Node]) -> Status:
        # The parser takes the words after `>file` for more files.
        redirects = [*node.children_by_field_name("redirect"), *redirects]
        strayed = [word for each in redirects for word in each.children_by_field_name("destination")[1:]]
        line = self.line
        words = self.words([*node.children_by_field_name("name"), *node.children_by_field_name("argument"), *strayed])
        outer, self.scope = self.scope, self.scope.copy()
        leading = [self._assign(child) for child in node.children if child.type == "variable_assignment"]
        self.scope.exported.update(leading)
        self.line = line
        try:
            stdin = "".join(text(each) for each in redirects if each.type != "file_redirect")
            return self._start(words, stdin) if words else True
        finally:
            for name in leading:
                self.scope.values[name] = outer.items(name)
                self.scope.exported -= {name} - outer.exported

    def _start(self, words: list[str], stdin: str) -> Status:
        name, arguments = words[0], words[1:]
        if name in self._functions:
            return self._call(self._functions[name], arguments)
        if name in ("exit", "return", "break", "continue"):
            is_failure = name == "return" and arguments not in ([], ["0"]) and self._doubt
            raise _Jump("exit" if is_failure else name)
        if name == "eval":
            return self._run_text(" ".join(arguments))
        if _SHELL.fullmatch(name) and len(arguments) > 1 and re.fullmatch(r"-[a-z]*c[a-z]*", arguments[0]):
            return self._apart(partial(self._run_text, arguments[1], arguments[3:]))
        doubt = self._doubt or next((line for _, _, line in self._possible_jumps), None)
        self.found.append(Command(self.line, words, self.scope.environment(), self.scope.folder, doubt, stdin))
        return builtins.apply(words, self.scope, self.line)

    def _call(self, body: Node, arguments: Sequence[str]) -> Status:
        self._locals.append({ARGUMENTS: self.scope.items(ARGUMENTS)})
        self.scope.set(ARGUMENTS, *arguments)
        status = None
        try:
            with self.catching("return"):
                status = self.run(body)
        finally:
            self.scope.values |= self._locals.pop()
        return status

    def _run_text(self, script: str, arguments: Sequence[str] | None = None) -> Status:
        if not is_known(script):
            self.found.append(Command(self.line, ["eval", *script.split()], {}, depends_on=self.line))
            return None
        if arguments is not None:
            self.scope.set(ARGUMENTS, *arguments)
        outer, self._outer_line = self._outer_line, self.line
        try:
            return self.run(parse(script))
        except ScriptError as error:
            raise InputError(str(error)) from None
        finally:
            self._outer_line = outer


def _is_true(number: str) -> Status:
    return number != "0" if is_known(number) else None
