"""The contract between kernels, the thread pool and a call.

A call has one table of 64-bit words: the header below, then sizes and addresses. A kernel is

    task_count = kernel(table, slots, task, worker)

where `slots` lists its places in the table: operands, results, then size symbols.
A negative `task` only asks for the count. Tasks are independent, and may run in any order.
"""

import ctypes
from typing import TypeAlias

Table: TypeAlias = "ctypes.Array[ctypes.c_int64]"

# The header. A status other than RUNNING stops the call after the current command.
# The caller may set CANCELLED at any time, and then no further task starts.
# A kernel that sets SKIPPED has so many of the commands after it passed over, or goes back.
STATUS, FAILED_CHECK, FAILED_VALUE, CANCELLED, SKIPPED = range(5)
THREADS, SCRATCH, SCRATCH_BYTES = range(5, 8)  # each thread has so many bytes from that address
HEADER_WORDS = 8
RUNNING, CHECK_FAILED, HOST_FAILED = range(3)

CACHE_LINE = 64
