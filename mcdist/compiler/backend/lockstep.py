"""Which registers hold the same number in all lanes, as a loop's counter does.

They are computed once, and an index among them reads the item of every lane with one instruction.
"""

from mcdist.compiler.instructions import Instruction, Register

_BY_LANE = ("load", "get", "call")


def common_registers(instructions: list[Instruction]) -> set[int]:
    """Each is taken to be common until something that differs is seen to reach it, perhaps round a loop."""
    common = {each.result.number for each in instructions if each.result and each.operation not in _BY_LANE}
    while True:
        count = len(common)
        for operation, operands, result, detail in instructions:
            if operation == "any" or all(each.number in common for each in operands if isinstance(each, Register)):
                continue
            if result:
                common.discard(result.number)
            elif operation == "write":
                common.discard(detail)
        if len(common) == count:
            return common
