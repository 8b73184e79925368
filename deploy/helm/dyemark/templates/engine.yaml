{{- if .Values.engine.image }}
{{- $own := list .Release.Name "engine" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-engine
spec:
  replicas: {{ .Values.engine.replicas }}
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}} # There may be no spare GPU.
  selector:
    matchLabels: {{- include "dyemark.labels" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dyemark.labels" $own | nindent 8 }}
    spec:
      {{- include "dyemark.pod" . | nindent 6 }}
      containers:
        - name: vllm
          {{- include "dyemark.container" .Values.engine | nindent 10 }}
          args: {{ concat (list .Values.settings.model "--port" "8000") .Values.engine.arguments | toJson }}
          env:
            {{- range $name, $optional := dict "DYEMARK_SECRET" false "VLLM_API_KEY" false "DYEMARK_FALLBACK_DIRECTIVE" true "DYEMARK_STEERING_LAYERS" true "HF_TOKEN" true }}
            - name: {{ $name }}
              valueFrom: {secretKeyRef: {name: {{ include "dyemark.secret" $ }}, key: {{ $name }}, optional: {{ $optional }}}}
            {{- end }}
          ports: [{name: api, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /health, port: api}}
          volumeMounts: [{name: cache, mountPath: /cache}, {name: memory, mountPath: /dev/shm}]
      volumes: [{name: cache, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory}}]
---
{{ include "dyemark.service" (append $own "[{name: api, port: 8000}]") }}
---
# Some of vLLM's routes ignore its API key.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-engine
spec:
  podSelector:
    matchLabels: {{- include "dyemark.labels" $own | nindent 6 }}
  ingress:
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/instance: {{ .Release.Name }}}}}]
{{- end }}
