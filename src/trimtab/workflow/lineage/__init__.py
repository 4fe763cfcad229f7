"""What a run started from: recording it, comparing it, and bringing it back."""
