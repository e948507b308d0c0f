"""Reads a pickle as data. Nothing that it names is imported or called.

`pickletools.genops` only splits the bytes into opcodes. They are applied here to lists, dicts
and scalars; an instance of any class becomes `{"<class>": name}`. The result may share parts
or contain itself, so whatever walks it needs a budget.
"""

import pickletools
from typing import Any

MAX_OPCODES = 1_000_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLES = frozenset({"EMPTY_TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "EMPTY_LIST", "EMPTY_SET"})
_LITERALS = frozenset(
    op.name
    for op in pickletools.opcodes
    if op.arg and not op.stack_before and op.stack_after and op.stack_after[0].name != "any"
)
_COLLECTIONS = frozenset({"set", "frozenset", "list", "tuple", "deque"})
_MAPPINGS = frozenset({"dict", "OrderedDict", "defaultdict", "Counter"})


def _key(value: Any) -> str | bytes:
    # Only strings are hashed: colliding integers or nested tuples could take without end.
    if isinstance(value, (str, bytes)):
        return value
    return str(value) if isinstance(value, int) and abs(value) < 2**63 else "<key>"


def _update(target: dict[Any, Any], flat: list[Any]) -> dict[Any, Any]:
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        target[_key(key)] = value
    return target


def _instance(kind: Any, arguments: Any) -> Any:
    name = kind[-80:].rpartition(" ")[2] if isinstance(kind, str) else "?"
    first = arguments[0] if isinstance(arguments, list) and arguments else None
    if name in _COLLECTIONS:
        return first if isinstance(first, list) else []
    if name in _MAPPINGS:
        return first if isinstance(first, dict) else {}
    return {"<class>": name}


def loads(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[list[Any]] = []
    memo: dict[str, Any] = {}
    argument: Any
    for number, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        op = opcode.name
        if number > MAX_OPCODES:
            raise ValueError("too many opcodes")
        if pickletools.markobject in opcode.stack_before:
            marked = stack
            stack = marks.pop()
            _apply_marked(op, marked, stack)
        elif op in _LITERALS or op == "GLOBAL":
            stack.append(bytes(argument) if op == "BYTEARRAY8" else argument)
        elif op == "MARK":
            marks.append(stack)
            stack = []
        elif op == "MEMOIZE":
            memo[str(len(memo))] = stack[-1]
        elif op.endswith("PUT"):
            memo[str(argument)] = stack[-1]
        elif op.endswith("GET"):
            stack.append(memo[str(argument)])
        elif op == "STOP":
            break
        elif op not in ("PROTO", "FRAME"):
            _apply(op, [stack.pop() for _ in opcode.stack_before][::-1], stack)
    return stack.pop()


def _apply_marked(op: str, items: list[Any], stack: list[Any]) -> None:
    if op in ("LIST", "TUPLE", "FROZENSET"):
        stack.append(items)
    elif op == "DICT":
        stack.append(_update({}, items))
    elif op == "SETITEMS":
        _update(_expect(stack[-1], dict), items)
    elif op in ("APPENDS", "ADDITEMS"):
        if isinstance(stack[-1], list):
            stack[-1].extend(items)
    elif op != "POP_MARK":
        stack.append({"<class>": "?"})


def _apply(op: str, operands: list[Any], stack: list[Any]) -> None:
    if op in _CONSTANTS:
        stack.append(_CONSTANTS[op])
    elif op in _TUPLES:
        stack.append(operands)
    elif op == "EMPTY_DICT":
        stack.append({})
    elif op == "SETITEM":
        stack.append(_update(_expect(operands[0], dict), operands[1:]))
    elif op in ("APPEND", "BUILD"):
        if op == "APPEND" and isinstance(operands[0], list):
            operands[0].append(operands[1])
        stack.append(operands[0])
    elif op == "STACK_GLOBAL":
        stack.append(_expect(operands[1], str))
    elif op in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
        stack.append(_instance(operands[0], operands[1]))
    elif op == "DUP":
        stack.extend(operands * 2)
    elif op != "POP":
        raise ValueError(f"{op} needs the sender's own objects")


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"expected a {kind.__name__}")
    return value
