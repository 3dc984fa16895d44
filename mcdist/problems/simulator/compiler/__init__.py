"""Turns plain Python for one episode into vector code for sixteen.

The tracer runs a function once, on numbers that stand for all lanes. What is the same in every lane is computed by
Python there and then, and the rest is written down as LLVM instructions. Both sides of an `if` are run, each under a
mask of the lanes that take it. A loop goes on until its last lane has left.

    code.py      the instructions written so far, and their machine code
    scalars.py   the types that numbers have in plain Python
    numbers.py   arithmetic on numbers that differ from lane to lane
    sines.py     their sine and cosine
    values.py    tuples, lists and arrays of them; items.py indexes those
    library.py   operators and functions, with sequences.py for the builtins and arrays.py for NumPy
    flow.py      a function's blocks and loops
    loops.py     loops that are not unrolled
    stack.py     the operations within a block
    tracer.py    branches, loops and calls
"""
