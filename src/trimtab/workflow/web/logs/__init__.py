"""Shows and searches a log of any size as a terminal would show it."""

from trimtab.workflow.web.logs.matches import search
from trimtab.workflow.web.logs.windows import after, around, before

__all__ = ["after", "around", "before", "search"]
