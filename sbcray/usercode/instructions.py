"""The instructions of compiled code, in a form that the layout of its source does not change.

Python pads the start of some lines, and makes several optimisations only within one line.
"""

import dis
import re
from bisect import bisect_left
from itertools import pairwise
from types import CodeType

Step = dis.Instruction

_PADDING = ("NOP", "NOT_TAKEN")


def steps_of(code: CodeType) -> list[Step]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return [part for step in steps for part in _unfused(step)]


def _unfused(step: Step) -> list[Step]:
    """From Python 3.13, two loads or stores of variables on one line are one instruction."""
    if "_FAST_" not in step.opname:
        return [step]
    opname = step.opname.replace("_BORROW", "")  # this only saves counting a reference
    if not (fused := re.fullmatch("(.+_FAST)_(.+_FAST)", opname)):
        return [step._replace(opname=opname)]
    parts = zip(fused.groups(), divmod(step.arg or 0, 16), step.argval, strict=True)
    return [step._replace(opname=name, arg=arg, argval=variable) for name, arg, variable in parts]


def without_layout(code: CodeType) -> tuple[list[Step], list[object]]:
    """The steps and their exception handlers, which name a step by its index and not its offset."""
    steps = [step for step in steps_of(code) if step.opname not in _PADDING]
    _drop_overwritten_stores(steps)
    _drop_swaps(steps)
    offsets = [step.offset for step in steps]
    handlers: list[object] = [None] * len(steps)
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        for index in range(bisect_left(offsets, entry.start), bisect_left(offsets, entry.end)):
            if steps[index].opname not in ("LOAD_FAST", "STORE_FAST"):  # these never raise
                handlers[index] = bisect_left(offsets, entry.target), entry.depth, entry.lasti
    for index, step in enumerate(steps):
        if step.opcode in dis.hasjrel:
            steps[index] = step._replace(arg=bisect_left(offsets, step.argval))
    return steps, handlers


def _drop_overwritten_stores(steps: list[Step]) -> None:
    """Within one line, Python discards the first value of ``_, _ = pair``."""
    for index, (step, following) in enumerate(pairwise(steps)):
        if step.opname == following.opname == "STORE_FAST" and step.arg == following.arg:
            steps[index] = step._replace(opname="POP_TOP", arg=None)


def _drop_swaps(steps: list[Step]) -> None:
    """Within one line, Python reorders the stores of ``a, b = x, y`` in place of the values."""
    for index in reversed(range(len(steps))):
        swap = steps[index]
        if swap.opname != "SWAP":
            continue
        stores = steps[index + 1 : index + 1 + swap.argval]
        variables = [step.argval for step in stores if step.opname == "STORE_FAST"]
        discarded = sum(step.opname == "POP_TOP" for step in stores)
        if len(set(variables)) + discarded == swap.argval:
            reordered = [stores[-1], *stores[1:-1], stores[0]]
            steps[index : index + 1 + swap.argval] = [
                step._replace(offset=place.offset)
                for step, place in zip(reordered, stores, strict=True)
            ]
