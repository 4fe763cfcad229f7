"""What an operator's author declares and returns: the operator, its resources and its desired state."""
