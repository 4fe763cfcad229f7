"""What one Kubernetes object says of itself: its owner, its other writers, and whether it is ready."""
