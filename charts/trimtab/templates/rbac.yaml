{{- $kind := ternary "ClusterRole" "Role" .Values.clusterWide }}
{{- $operator := .Files.Get "operator.yaml" | fromYaml }}
# Names are fixed, so that Helm refuses a second release that would serve the same workflows.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trimtab.labels" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: trimtab
  {{- if not .Values.clusterWide }}
  namespace: {{ quote .Release.Namespace }}
  {{- end }}
  labels: {{ include "trimtab.labels" . }}
rules: {{- ternary $operator.rulesWithRoiergasias $operator.rules .Values.roiergasias | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: trimtab
  {{- if not .Values.clusterWide }}
  namespace: {{ quote .Release.Namespace }}
  {{- end }}
  labels: {{ include "trimtab.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: trimtab}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab-election
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trimtab.labels" . }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - {{ $operator.name }}{{ if not .Values.clusterWide }}.{{ .Release.Namespace }}{{ end }}
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab-election
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trimtab.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trimtab-election}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: {{ quote .Release.Namespace }}}
