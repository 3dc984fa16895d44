"""From a block of episodes to the terms of an estimate, by episode or by visit."""
