"""Users' patches to an operator's children, and the guardrails on them."""
