"""Shows runs: as plain lines, live on a terminal, and as tables or JSON afterwards."""
