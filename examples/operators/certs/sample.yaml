# The cluster's administrator makes these two.
apiVersion: v1
kind: Namespace
metadata:
  name: certs
---
apiVersion: examples.trimtab.dev/v1
kind: Authority
metadata:
  name: internal
spec:
  keyNamespace: certs
  grants:
    default: [shop.example.com]
---
# A team asks for a certificate itself...
apiVersion: examples.trimtab.dev/v1
kind: Certificate
metadata:
  name: web-tls
  namespace: default
spec:
  authority: internal
  dnsNames: [web.default.svc, web.default.svc.cluster.local]
  keystore: true
---
# ...or through an Ingress.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  namespace: default
  annotations:
    certs.examples.trimtab.dev/authority: internal
spec:
  tls:
    - {hosts: [shop.example.com], secretName: shop-tls}
  defaultBackend:
    service: {name: web, port: {number: 443}}
