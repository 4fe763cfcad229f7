apiVersion: examples.trimtab.dev/v1
kind: Release
metadata:
  name: shop
spec:
  version: "1"
  repository: registry.example.com/shop
