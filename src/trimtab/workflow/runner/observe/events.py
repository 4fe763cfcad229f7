"""What the tracer tells the runner. The tracer imports this too, so it loads nothing slow."""

# What a process did with a path.
READ = 1
STAT = 2  # It may have learned the size.
ACCESS = 4  # It learned only whether the path exists.
RESOLVE = 8  # It may go on by the name that the path's links lead to.
RUN = 16
WRITE = 32  # It kept what was there, as an append does.
REPLACE = 64  # It made, emptied or removed the path.
MAKE_FOLDER = 128
MOVE_IN = 256  # All below the path is the task's own from now on.
MAKE_LINK = 512
CHANGE_MODE = 1024  # The ctime moves, and the content does not.
CHANGES = WRITE | REPLACE | MAKE_FOLDER | MOVE_IN | MAKE_LINK
LOOKS = READ | STAT | ACCESS | RESOLVE
OPENED = READ | RUN

# Events that are not about one path's state.
LIBRARY = -1  # A path in Python's standard library or among its installed packages.
LIST = -2  # A folder, with its names at that time.
SEARCH = -3  # A folder in which Python looks for top-level modules.
MODULE = -4  # A top-level module's name.
SUBMODULE = -5  # A package's folder, a slash, and a module's name.
DISTRIBUTION = -6  # A folder, a slash, and the name of a distribution that was looked for in it.
VARIABLE = -7  # A name, or "" for all of them.
UNSEEN = -8  # Why some reads may have been missed.
UNHOOKED = -9  # A Python ran without our hook.
DAEMON = -10  # A socket that no process of the task made.
SCRIPT = -11  # The text that a shell was given with -c.
SOURCED = -12  # A file that a shell opened.

# A file's mode, size, mtime, ctime and inode.
Status = tuple[int, int, int, int, int]
# The kind, the subject, and a Status or a folder's names. None stands for a path that is missing.
Event = tuple[int, bytes, Status | list[bytes] | None]

# The hook in Python reports by looking for a path below this one, which cannot exist.
REPORTS = b"/dev/null/trimtab/"
# The filter lets a stat through that has this for its folder's descriptor, which an absolute path ignores.
UNWATCHED = 0x7472696D
# The hook ends a folder's path with this when only the names of modules and distributions matter.
FOR_IMPORTS = b"/././"
