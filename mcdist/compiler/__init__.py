"""Turns plain Python for one episode into vector code for many.

The tracer runs a function once, on numbers that stand for all lanes. What is the same in every lane is computed by
Python there and then, and the rest is written down as instructions. Both sides of an `if` are run, each under a
mask of the lanes that take it. A loop goes on until its last lane has left.

From Python to instructions. Each folder imports only from those below it:

    frontend/    runs the bytecode. Begin with `tracer.py`
    functions/   what the functions and methods of Python and NumPy do. `library.py` lists those that compile
    containers/  tuples, lists, arrays and dicts of numbers that vary, and picks among them. Begin with `values.py`
    storage/     which containers may be written to, and the long ones, which are in memory
    arithmetic/  single numbers that vary. Begin with `numbers.py`

From instructions to machine code:

    backend/     skips what no lane needs, chooses each operation's form for the CPU, and calls LLVM

What they share:

    known.py         the types that are modelled
    code.py          what has been written so far, and the refusals; growth.py has what a new tracing keeps of the last
    instructions.py  what an instruction is; bounds.py has the range of its numbers

docs/compiler.md says what stands for each kind of value, and how loops are traced.
"""
