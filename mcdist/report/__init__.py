"""How a result is shown and kept: its verdict, summary, pictures, page and files."""
