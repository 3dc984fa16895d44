"""Turns plain Python for one episode into vector code for many.

The tracer runs a function once, on numbers that stand for all lanes. What is the same in every lane is computed by
Python there and then, and the rest is written down as instructions. Both sides of an `if` are run, each under a
mask of the lanes that take it. A loop goes on until its last lane has left.

From Python to instructions:

    flow.py          a function's blocks and loops
    tracer.py        branches, loops and calls; stack.py has the operations within a block
    loops.py         loops that are not unrolled
    calls.py         what may be called, and which attributes may be read
    library.py       operators and functions, with sequences.py for the builtins, arrays.py for NumPy, and sums.py
    constants.py     the functions that Python itself computes, where no argument varies
    known.py         the types that are modelled
    values.py        tuples, lists and arrays of numbers; items.py indexes those, and comparing.py compares them
    mappings.py      the entries of dicts; objects.py has dataclasses and other plain objects, and copies
    stored.py        long lists and arrays, which are in memory; memory.py reads and writes them, in sweeps.py's loops
    long_arrays.py   what functions do to those, with long_items.py, long_reductions.py and moves.py
    queues.py        deques with a maxlen; heaps.py has heapq
    growing.py       lists whose length varies; growing_methods.py has their methods, and growth.py finds them
    symbols.py       texts, None and enums as numbers, for loops and such lists
    equivalents.py   functions that are compiled from plain Python; pandas_series.py has a Series
    replacements.py  what a message offers in place of a call that does not compile
    positions.py     indices and slices that vary
    aliases.py       which lists, arrays and dicts may be written to
    numbers.py       arithmetic on numbers that differ from lane to lane, with lookups.py and uniform.py
    series.py        the C library's functions as vector code: sines.py and exponentials.py
    scalars.py       the types that such a number has in plain Python; bounds.py has its range
    code.py          what has been written so far

From instructions to machine code:

    instructions.py  what an instruction is
    skips.py         jumps over what no lane needs; lockstep.py finds what all lanes have in common
    regions.py       where long arrays lie, and which of their copies can go
    forms.py         each arithmetic operation, for each kind of CPU
    access.py        tables, long arrays and calls of the C library
    lowering.py      the rest of the LLVM function: checks, loops and reports
    machine.py       chooses the forms, and calls LLVM
"""
