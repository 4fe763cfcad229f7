"""What an operator serves over HTTP."""
