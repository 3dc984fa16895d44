"""The compiled forms of Python's and NumPy's functions and methods. `library.py` lists them."""
