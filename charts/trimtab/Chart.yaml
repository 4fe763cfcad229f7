apiVersion: v2
name: trimtab
description: The operator that runs trimtab workflows as Kubernetes Jobs
type: application
version: 0.1.0
appVersion: 0.1.0
