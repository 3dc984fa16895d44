"""Values of any form: tuples, lists, arrays and dicts, and how they are indexed, compared and looped over."""
