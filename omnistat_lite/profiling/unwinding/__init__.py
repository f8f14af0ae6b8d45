"""The short-lived child that unwinds copies of stacks, and names their frames, with elfutils' libdw.

It starts often, so it imports next to nothing, and its messages are plain tuples that `marshal` can write.

All processes share one space of addresses here, in which each file of code has a slot of its own. So a file
is opened once for all the ranks that have it, wherever they have loaded it.
"""

from __future__ import annotations

SLOT_BITS = 36
FIRST_SLOT = 1 << 26  # beyond any address that a process can have
VDSO = "[vdso]"
NO_LIBRARY = 3  # the child's exit status if it cannot load libdw

# The paths by which a file may be opened, its inode, the time after which a change would make it another
# file, whose lines are wanted, and what the last child knew of it
FileFacts = tuple[list[str], int, float, int, bytes]
NO_LINES, LINES_WITH_SOURCE, ALL_LINES = range(3)
# The starts and ends of a process's code, and what is added to an address there to give its slot's
Layout = tuple[bytes, bytes, bytes]
# A layout's number, the program counter, the stack pointer, all registers in DWARF's order or else none,
# where the copy lies in the spool and its size, the slot at which to stop, and how many frames may be
# looked up in very large tables of symbols
Copy = tuple[int, int, int, tuple[int, ...], int, int, int, int]
Request = tuple[dict[int, FileFacts], list[Layout], list[Copy], list[int]]  # and lastly, bare addresses

Chain = tuple[tuple[int, ...], bool]  # addresses, innermost first, and whether they reach the thread's start
# An address's functions, each with its source file and line. The inlined ones come last.
Names = tuple[tuple[str, str, int], ...]
Answer = tuple[list[Chain], dict[int, Names], dict[int, bytes]]  # and lastly, what is known of each file
