"""What the tasks return. A result's fields are the keys of result.json, and its tables are Arrow."""
