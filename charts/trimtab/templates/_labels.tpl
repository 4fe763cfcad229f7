{{- define "trimtab.labels" -}}
{app.kubernetes.io/name: trimtab, app.kubernetes.io/component: operator}
{{- end }}
