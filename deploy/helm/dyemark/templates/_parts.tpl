{{- define "dyemark.labels" -}}
app.kubernetes.io/name: dyemark
app.kubernetes.io/instance: {{ index . 0 }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "dyemark.secret" -}}
{{ required "secret: name the Secret that holds DYEMARK_SECRET" .Values.secret }}
{{- end }}

{{- define "dyemark.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "dyemark.container" -}}
image: {{ .image }}
resources: {{ toJson .resources }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* A link and not a subPath, so that changes to the settings arrive without a restart. */}}
{{- define "dyemark.home" -}}
initContainers:
  - name: home
    {{- include "dyemark.container" . | nindent 4 }}
    command: [ln, -sf, /settings/dyemark.yaml, /data/dyemark.yaml]
    volumeMounts: [{name: home, mountPath: /data}]
{{- end }}

{{- define "dyemark.service" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ index . 0 }}-{{ index . 1 }}
  labels: {{- include "dyemark.labels" . | nindent 4 }}
spec:
  selector: {{- include "dyemark.labels" . | nindent 4 }}
  ports: {{ index . 2 }}
{{- end }}
