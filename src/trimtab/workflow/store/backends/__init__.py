"""The places that a store or a URL can name: a folder, a bucket or a web server."""
