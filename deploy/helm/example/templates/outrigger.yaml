{{ include "outrigger.resources" . }}
