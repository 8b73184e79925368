{{- $own := list .Release.Name "watcher" }}
{{- $_ := required "watcher.image: build deploy/Dockerfile's watcher, and name it" .Values.watcher.image }}
{{- $mounts := .Values.watcher.volumeMounts }}
{{- range $name, $path := dict "home" "/data" "settings" "/settings" "cache" "/cache" }}
{{- $mounts = append $mounts (dict "name" $name "mountPath" $path) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet # A worker that keeps its name resumes its own rounds at once.
metadata:
  name: {{ .Release.Name }}-watcher
spec:
  serviceName: {{ .Release.Name }}-watcher
  replicas: {{ .Values.watcher.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "dyemark.labels" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dyemark.labels" $own | nindent 8 }}
    spec:
      {{- include "dyemark.pod" . | nindent 6 }}
      {{- include "dyemark.home" .Values.watcher | nindent 6 }}
        - name: keys
          {{- include "dyemark.container" .Values.watcher | nindent 10 }}
          args: [keys, create]
          envFrom: [{secretRef: {name: {{ include "dyemark.secret" . }}}}]
          volumeMounts: {{ toJson $mounts }}
      containers:
        - name: watcher
          {{- include "dyemark.container" .Values.watcher | nindent 10 }}
          envFrom: [{secretRef: {name: {{ include "dyemark.secret" . }}}}]
          ports: [{name: control, containerPort: 8400}]
          # Not /healthz: while the database is away, the metrics must still say so.
          readinessProbe: {tcpSocket: {port: control}}
          volumeMounts: {{ toJson $mounts }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        - {name: settings, configMap: {name: {{ .Release.Name }}-settings}}
        {{- range .Values.watcher.volumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "dyemark.service" (append $own "[{name: control, port: 8400}]") }}
