"""Translates one kernel of a PTX module, and the functions that it calls, into C."""

import math
import re
from collections import Counter

import instructions
from operands import Scope, bitsOf, bytesOf, identifier, literal
from syntax import Instruction, Label, Registers, Targets, Unsupported, parseBody, parseModule

PROVIDED = {"vprintf": "print", "__assertfail": "failAssertion"}  # by runtime.h
UNCOUNTED = ("mov", "cvta", "ld.param")  # these mostly vanish from the machine code
JUMPS = ("bra", "brx", "ret", "exit")


class Kernel:
    def __init__(self, ptx, name):
        self.scope = Scope()
        self.scope.variables, self.functions = parseModule(ptx)
        self.entry, self.reached, self.waits = self.functions[name], [], False

    def callee(self, name):
        """The C name of a function, which will be translated too."""
        if name in PROVIDED:
            return PROVIDED[name]
        if self.functions[name].body is None:
            raise Unsupported(f"{name} is defined outside the module")
        if self.functions[name] not in self.reached:
            self.reached.append(self.functions[name])
        return identifier(name)

    def source(self):
        entry = self.callee(self.entry.name)
        bodies = [Function(self, function).source() for function in self.reached]  # the list grows meanwhile
        prototypes = [signature(function) + ";" for function in self.reached]
        variables, regions = [], "0"
        for variable in self.scope.addressed.values():
            variables += ["static " + storage(variable), "static " + region(variable, variable.space, regions)]
            regions = f"&{identifier(variable.name)}Region"

        offsets, sizes, end = [], [bytesOf(parameter) for parameter in self.entry.parameters], 0
        for parameter, size in zip(self.entry.parameters, sizes, strict=True):
            offsets.append(end + -end % parameter.alignment)
            end = offsets[-1] + size
        shared = [bytesOf(variable) for variable in self.scope.windows]
        bounds = re.search(r"\.(?:max|req)ntid([\d\s,]+)", self.entry.directives)
        maxThreads = math.prod(map(int, bounds[1].split(","))) if bounds else 1024

        arguments = "".join(f", parameters + {offset}" for offset in offsets)
        fields = [len(sizes), array(offsets), array(sizes), end, len(shared), array(shared), regions, maxThreads]
        ending = [
            f"static void run(char* parameters) {{ {entry}(0{arguments}); }}",
            f"EXPORTED const HostKernel simKernel = {{run, {', '.join(map(str, fields))}, {int(self.waits)}}};",
        ]
        return "\n".join([*variables, *prototypes, *bodies, *ending, ""])


class Function:
    def __init__(self, kernel, function):
        self.kernel, self.function, self.isKernel = kernel, function, function is kernel.entry
        self.body = parseBody(function)
        self.targets = {each.name: each.labels for each in flatten(self.body) if isinstance(each, Targets)}
        self.copies = onlyCopies([each for each in flatten(self.body) if isinstance(each, Instruction)])

    def source(self):
        scope = Scope(self.kernel.scope)
        scope.variables = {parameter.name: parameter for parameter in self.function.parameters}
        body = self.block(self.body, scope)
        # A function's parameters, once their address is taken, are local memory.
        listed = [] if self.isKernel else [enlist(parameter) for parameter in scope.addressed.values()]
        lines = ["u64 executed = 0; u1 carry = 0;", *listed, body, "end: simInstructions += executed;"]
        return "\n".join([signature(self.function) + " {", *lines, "}"])

    def block(self, statements, parent):
        scope, labels, lines = Scope(parent), [], []
        run = 0  # instructions are counted a straight run at a time
        for statement in statements:
            opcode = statement.opcode if isinstance(statement, Instruction) else ""
            run += bool(opcode) and not opcode.startswith(UNCOUNTED)
            if run and (isinstance(statement, list | Label) or opcode.startswith(JUMPS)):
                lines.append(f"executed += {run};")
                run = 0
            if opcode:
                lines.append(instructions.translate(statement, scope, self))
            elif isinstance(statement, list):
                lines.append(self.block(statement, scope))
            elif isinstance(statement, Label):
                labels.append(f"__label__ {identifier(statement.name)};")
                lines.append(f"{identifier(statement.name)}:;")
            elif isinstance(statement, Registers):
                scope.declare(statement)
            elif not isinstance(statement, Targets):
                scope.variables[statement.name] = statement
        declarations = [f"{type} {name};" for name, type in scope.usedRegisters.values()]
        declarations += [storage(variable) for variable in scope.variables.values() if variable.space != "shared"]
        for variable in scope.addressed.values():
            if variable.space != "local" or statements is not self.body:
                raise Unsupported(f"the address of {variable.name} is taken, and it is not a function's local memory")
            declarations += [enlist(variable), f"POISON({identifier(variable.name)});"]
        # The labels get a scope of their own, since GCC walks all of such a scope for each inner one.
        return "\n".join(["{", *declarations, "{", *labels, *lines, f"executed += {run};" if run else "", "}}"])


def flatten(statements):
    for statement in statements:
        yield from flatten(statement) if isinstance(statement, list) else [statement]


def onlyCopies(code):
    """What each register is a copy of, for those that one unconditional mov sets and nothing else does."""
    firsts = [each.operands[0] for each in code if each.operands]
    writes = Counter(name for first in firsts for name in (first if type(first) is tuple else [first]))
    moves = [each.operands for each in code if each.opcode in ("mov.b64", "mov.u64") and not each.guard]
    return {target: source for target, source in moves if writes[target] == 1}


def signature(function):
    parameters = "".join(f", char* {identifier(parameter.name)}" for parameter in function.parameters)
    return f"static void {identifier(function.name)}(const Region* locals{parameters})"


def storage(variable):
    """The C array for a variable. It is of bytes, whatever the variable's type."""
    size = bitsOf(variable.type) // 8
    try:
        data = b"".join(literal(value, variable.type).to_bytes(size, "little") for value in variable.values)
    except ValueError:
        raise Unsupported(f"{variable.name} is initialised with more than numbers") from None
    values = f" = {{{', '.join(map(str, data))}}}" if data else ""
    return f"_Alignas({variable.alignment}) char {identifier(variable.name)}[{bytesOf(variable)}]{values};"


def region(variable, space, following):
    name = identifier(variable.name)
    return f"const Region {name}Region = {{{space.upper()}, {name}, {bytesOf(variable)}, {following}}};"


def enlist(variable):
    return f"{region(variable, 'local', 'locals')} locals = &{identifier(variable.name)}Region;"


def array(numbers):
    return f"(const unsigned[]){{{', '.join(map(str, [*numbers, 0]))}}}"
