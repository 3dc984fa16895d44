"""The shard plan, the shard function, and the executors that run it."""
