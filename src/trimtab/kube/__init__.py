"""The API server: kubeconfig, credentials, requests, discovery and watches."""
