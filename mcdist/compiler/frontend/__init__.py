"""Runs a function's bytecode for all lanes at once, which writes its instructions."""
