"""The web page of `trimtab ui`: a server on loopback, and in page/ what the browser runs."""
