"""Where the regions of a routine lie, and which copies between them need not be made."""

from typing import NamedTuple

from mcdist.compiler.instructions import Instruction, Region, Routine, enclosing_loops, regions_of


class _Life(NamedTuple):
    """The places of the first and the last instruction for which a region must be kept."""

    first: int
    last: int


def _lives(instructions: list[Instruction]) -> dict[Region, _Life]:
    """A region that is used both within a loop and outside it lives through all of that loop."""
    loops = enclosing_loops(instructions)
    ends = {loops[place][-1]: place for place, each in enumerate(instructions) if each.operation == "repeat"}
    uses: dict[Region, list[int]] = {}
    for place, instruction in enumerate(instructions):
        for region in regions_of(instruction):
            uses.setdefault(region, []).append(place)
    lives = {}
    for region, (first, *later) in uses.items():
        last = max(later, default=first)
        partly = set(loops[first]) ^ set(loops[last])
        lives[region] = _Life(min([first, *partly]), max([last, *map(ends.__getitem__, partly)]))
    return lives


def scratch_places(instructions: list[Instruction]) -> dict[Region, int]:
    """The first item of each region that is not in the row. Those whose lives are apart may share memory."""
    lives = {region: life for region, life in _lives(instructions).items() if region.column is None}
    places: dict[Region, int] = {}
    living: list[Region] = []
    for region in sorted(lives, key=lives.__getitem__):
        living = [other for other in living if lives[other].last >= lives[region].first]
        place = 0
        for other in sorted(living, key=places.__getitem__):
            if places[other] < place + region.size:
                place = places[other] + other.size
        places[region] = place
        living.append(region)
    return places


def scratch_size(instructions: list[Instruction]) -> int:
    return max((place + region.size for region, place in scratch_places(instructions).items()), default=0)


def without_copies(routine: Routine) -> Routine:
    """The source and the target of a copy become one region, wherever no instruction could tell."""
    instructions = routine.instructions
    while found := _needless_copy(instructions):
        place, gone, kept = found
        instructions = [_renamed(each, gone, kept) for each in (*instructions[:place], *instructions[place + 1 :])]
    return routine._replace(instructions=instructions).pruned()


def _needless_copy(instructions: list[Instruction]) -> tuple[int, Region, Region] | None:
    """Its place, the region that can go, and the one that serves for both."""
    loops = enclosing_loops(instructions)
    for place, instruction in enumerate(instructions):
        if instruction.operation == "copy" and not loops[place]:
            source, target = instruction.detail
            if source == target:
                return place, source, target
            if source.column is None and _may_be_made_in_place(instructions, place):
                return place, source, target
            if target.column is None and _may_stand_for_its_copy(instructions, place):
                return place, target, source
    return None


def _may_be_made_in_place(instructions: list[Instruction], place: int) -> bool:
    """The source is of no use after the copy, and the target of none while the source is made."""
    source, target = instructions[place].detail
    life = _lives(instructions)[source]
    return life.last == place and not any(target in regions_of(each) for each in instructions[life.first : place])


def _may_stand_for_its_copy(instructions: list[Instruction], place: int) -> bool:
    """The target is only read, and the source not written meanwhile. Or the source is of no more use."""
    source, target = instructions[place].detail
    life = _lives(instructions)[target]
    if life.first != place:
        return False
    meanwhile = instructions[place + 1 : life.last + 1]
    written = {regions_of(each)[-1] for each in meanwhile if each.operation in ("put", "copy")}
    if written.isdisjoint((source, target)):
        return True
    following = next((each for each in instructions[place + 1 :] if source in regions_of(each)), None)
    if following is None:
        return source.column is None
    return following is meanwhile[-1] and following.operation == "copy" and following.detail == (target, source)


def _renamed(instruction: Instruction, gone: Region, kept: Region) -> Instruction:
    regions = tuple(kept if region == gone else region for region in regions_of(instruction))
    if not regions:
        return instruction
    return instruction._replace(detail=regions if instruction.operation == "copy" else regions[0])
