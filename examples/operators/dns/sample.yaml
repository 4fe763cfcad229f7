# The cluster's administrator makes the Zone, and the Secret that it names.
apiVersion: examples.trimtab.dev/v1
kind: Zone
metadata:
  name: example
spec:
  domain: example.test
  server: 127.0.0.1
  port: 5300
  key: {name: trimtab, secretNamespace: kube-system, secretName: dns-key}
  grants:
    default: [shop.example.test]
---
apiVersion: examples.trimtab.dev/v1
kind: Record
metadata:
  name: www
  namespace: default
spec:
  zone: example
  host: www.shop.example.test
  type: A
  values: [192.0.2.10, 192.0.2.11]
