# Written by `make chart`. Do not edit.
---
name: workflows
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - trimtab.dev
  resources:
  - workflows
  verbs:
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - trimtab.dev
  resources:
  - workflows/finalizers
  verbs:
  - update
- apiGroups:
  - trimtab.dev
  resources:
  - workflows/status
  verbs:
  - update
rulesWithRoiergasias:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - batch.ankursoni.github.io
  resources:
  - workflows
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - batch.ankursoni.github.io
  resources:
  - workflows/finalizers
  verbs:
  - update
- apiGroups:
  - batch.ankursoni.github.io
  resources:
  - workflows/status
  verbs:
  - update
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - trimtab.dev
  resources:
  - workflows
  verbs:
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - trimtab.dev
  resources:
  - workflows/finalizers
  verbs:
  - update
- apiGroups:
  - trimtab.dev
  resources:
  - workflows/status
  verbs:
  - update
