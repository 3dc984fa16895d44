"""Tables that users bring, and the CSV that we write for them."""
