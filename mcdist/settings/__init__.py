"""Every setting, with its default, its check and its documentation. The names are the same in Python and Hydra."""
