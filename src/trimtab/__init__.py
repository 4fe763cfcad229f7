"""ML workflows from one short YAML file, and Kubernetes operators in Python."""
