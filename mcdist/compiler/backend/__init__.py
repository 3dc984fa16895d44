"""From instructions to machine code, through LLVM."""
