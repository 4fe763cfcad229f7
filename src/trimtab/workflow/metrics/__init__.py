"""The curves that tasks log: how they are stored, read and reduced for drawing."""
