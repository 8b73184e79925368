{{- if .Values.monitoring.operator }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dyemark, app.kubernetes.io/instance: {{ .Release.Name }}}
  endpoints:
    - port: control
      authorization: {credentials: {name: {{ include "dyemark.secret" . }}, key: DYEMARK_READ_TOKEN}}
    - port: hook
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{- .Files.Get "rules.yaml" | replace "{{ $externalLabels.dyemark_url }}" .Values.monitoring.url | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboards
  labels: {grafana_dashboard: "1"}
data: {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
