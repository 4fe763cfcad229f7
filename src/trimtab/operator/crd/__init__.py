"""Builds CustomResourceDefinitions from resource classes, and installs them."""
