apiVersion: examples.trimtab.dev/v1
kind: Valkey
metadata:
  name: cache
spec:
  image: valkey/valkey:9.0
  replicas: 3
  settings:
    maxmemory: 268435456
    maxmemoryPolicy: allkeys-lru
---
apiVersion: examples.trimtab.dev/v1
kind: User
metadata:
  name: shop
spec:
  valkey: cache
  access: write
  keys: "cart:*"
