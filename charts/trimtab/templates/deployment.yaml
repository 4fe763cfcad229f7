{{- $image := required "Name the image that you built from trimtab's Dockerfile: --set image=IMAGE" .Values.image }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trimtab
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trimtab.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "trimtab.labels" . }}
  template:
    metadata:
      labels: {{ include "trimtab.labels" . }}
    spec:
      serviceAccountName: trimtab
      enableServiceLinks: false
      {{- range $key := list "nodeSelector" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ quote $image }}
          args:
            - serve
            - --runner-image
            - {{ quote $image }}
            {{- if not .Values.clusterWide }}
            - --namespace
            - {{ quote .Release.Namespace }}
            {{- end }}
            {{- if .Values.roiergasias }}
            - --roiergasias
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
