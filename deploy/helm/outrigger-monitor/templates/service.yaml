# The page and Burrow's API. They have no guard, and show the names of groups and topics.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    {{- include "outrigger.podLabels" . | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: outrigger-http }
