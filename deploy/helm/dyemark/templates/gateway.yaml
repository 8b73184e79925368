{{- if .Values.gateway.image }}
{{- $own := list .Release.Name "gateway" }}
apiVersion: apps/v1
kind: StatefulSet # The ledger's spool must outlive a pod.
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  serviceName: {{ .Release.Name }}-gateway
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels: {{- include "dyemark.labels" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dyemark.labels" $own | nindent 8 }}
    spec:
      {{- include "dyemark.pod" . | nindent 6 }}
      {{- include "dyemark.home" .Values.gateway | nindent 6 }}
      containers:
        - name: litellm
          {{- include "dyemark.container" .Values.gateway | nindent 10 }}
          args: [--config, /settings/litellm.yaml, --port, "4000"]
          env:
            {{- $engine := .Values.settings.engine | default (dict "api_key_env" "VLLM_API_KEY") }}
            {{- range compact (list "DYEMARK_SECRET" "DYEMARK_DATABASE_URL" "LITELLM_MASTER_KEY" $engine.api_key_env) }}
            - {name: {{ . }}, valueFrom: {secretKeyRef: {name: {{ include "dyemark.secret" $ }}, key: {{ . }}}}}
            {{- end }}
          ports: [{name: api, containerPort: 4000}, {name: hook, containerPort: 9464}]
          readinessProbe: {httpGet: {path: /health/liveliness, port: api}}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: settings, mountPath: /settings}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name }}-settings}}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.gateway.spool }}}}
---
{{ include "dyemark.service" (append $own "[{name: api, port: 4000}, {name: hook, port: 9464}]") }}
{{- end }}
