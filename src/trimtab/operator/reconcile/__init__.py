"""One reconcile of one parent: call the author's function, plan the changes, and write them."""
