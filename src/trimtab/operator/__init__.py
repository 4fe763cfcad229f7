"""The operator toolkit: a reconcile says what should exist, a plan lists the changes, a commit makes them."""
