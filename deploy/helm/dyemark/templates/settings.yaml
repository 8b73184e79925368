{{- $model := required "settings.model: name our model" .Values.settings.model }}
{{- $filled := dict "database_url_env" "DYEMARK_DATABASE_URL" }}
{{- if .Values.gateway.image }}
{{- $_ := set $filled "gateway" (dict "url" (printf "http://%s-gateway:4000/v1" .Release.Name) "api_key_env" "LITELLM_MASTER_KEY") }}
{{- $_ := set $filled "hook_metrics" (dict "host" "0.0.0.0" "port" 9464) }}
{{- end }}
{{- if .Values.engine.image }}
{{- $_ := set $filled "engine" (dict "url" (printf "http://%s-engine:8000/v1" .Release.Name) "api_key_env" "VLLM_API_KEY") }}
{{- end }}
{{- $settings := merge (deepCopy .Values.settings) $filled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
data:
  dyemark.yaml: {{ toYaml $settings | quote }}
  {{- if .Values.gateway.image }}
  {{- $engine := required "a gateway needs engine.image or settings.engine" $settings.engine }}
  litellm.yaml: |
    model_list:
      - model_name: {{ quote $model }}
        litellm_params:
          model: {{ print "hosted_vllm/" $model | quote }}
          api_base: {{ quote $engine.url }}
          api_key: {{ if $engine.api_key_env }}os.environ/{{ $engine.api_key_env }}{{ else }}none{{ end }}
        model_info: {dyemark: true}
    litellm_settings:
      callbacks: [dyemark_middleware.hook.callback]
  {{- end }}
