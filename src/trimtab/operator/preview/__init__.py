"""What an operator would do, and why an object is as it is. Nothing here stores anything."""
