"""Gets an operator from an empty folder to a cluster: the scaffold, manifests, Helm and OLM."""
