{{- $own := list .Release.Name "watcher" }}
{{- $_ := required "watcher.image: build deploy/Dockerfile's watcher, and name it" .Values.watcher.image }}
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
      containers:
        - name: watcher
          {{- include "dyemark.container" .Values.watcher | nindent 10 }}
          envFrom: [{secretRef: {name: {{ include "dyemark.secret" . }}}}]
          ports: [{name: control, containerPort: 8400}]
          # Not /healthz: while the database is away, the metrics must still say so.
          readinessProbe: {tcpSocket: {port: control}}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: settings, mountPath: /settings}
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        - {name: settings, configMap: {name: {{ .Release.Name }}-settings}}
---
{{ include "dyemark.service" (append $own "[{name: control, port: 8400}]") }}
