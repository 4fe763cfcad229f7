from kube.fixtures import proxy  # noqa: F401
