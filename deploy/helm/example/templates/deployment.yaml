apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  {{- if not .Values.outrigger.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}
        {{- include "outrigger.podLabels" . | nindent 8 }}
      annotations:
        {{- include "outrigger.podAnnotations" . | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ include "outrigger.gracePeriodSeconds" . }}
      initContainers:
        {{- include "outrigger.sidecar" . | nindent 8 }}
      volumes:
        {{- include "outrigger.volumes" . | nindent 8 }}
      containers:
        # Put your service here. This stand-in prints each record to its log, and acks it.
        - name: service
          image: {{ include "outrigger.image" . | quote }}
          args: [consume, --subscription=billing]
          env:
            {{- include "outrigger.clientEnv" . | nindent 12 }}
          securityContext:
            {{- include "outrigger.securityContext" . | nindent 12 }}
