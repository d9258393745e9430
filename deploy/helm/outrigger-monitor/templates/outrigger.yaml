{{ include "outrigger.configMap" . }}
{{- include "outrigger.monitoring" . }}
