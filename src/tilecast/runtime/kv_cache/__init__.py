"""The paged KV cache, and the programs that keep their state in one."""
