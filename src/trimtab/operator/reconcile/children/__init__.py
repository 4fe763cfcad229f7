"""The rules for ordering, scaling and deleting a parent's children. None of them does I/O."""
